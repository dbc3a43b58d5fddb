#pragma once

#include "ir/graph.h"

namespace camshaft::core::passes {

/// Where each query's products with a table of relative positions are gathered by the distance to each key, gathers
/// the table instead, with a column for each distance. The wanted products are then a strided view.
Graph skew_positions(const Graph& graph);

}  // namespace camshaft::core::passes
