#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace camshaft::core {

/// The scatters and assignments that turn `input` into `output`, if they can all write into the input's own buffer.
///
/// Nothing else may read what they overwrite. So a run can be repeated on the buffer as that run left it, which the
/// overflow guard does.
std::optional<std::vector<const Node*>> writes_in_place(const Graph& graph, const Uses& uses, Value input,
                                                        Value output);

}  // namespace camshaft::core
