#pragma once

#include <string>

#include "ir/graph.h"

namespace camshaft::core::passes {

/// Empty where it is proved that, for inputs that are not empty and have one first size, row i of every output depends
/// only on row i of the inputs: not on other rows, on i or on the number of rows. Otherwise it says where that fails.
std::string why_rows_may_mix(const Graph& graph);

}  // namespace camshaft::core::passes
