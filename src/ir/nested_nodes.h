#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::core {

/// A graph's nodes in order, each after those of its sub-graphs.
std::vector<const Node*> nested_nodes(const Graph& graph);

}  // namespace camshaft::core
