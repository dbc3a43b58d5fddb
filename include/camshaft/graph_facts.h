// What a graph knows of itself, for layers of software that are built on it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft {

/// The elements of a small integer tensor, if they are the same on every run.
CAMSHAFT_API std::optional<std::vector<int64_t>> known_integers(const Graph& graph, Value value);

/// The names of the operators that the outputs need and that compute something.
CAMSHAFT_API std::set<std::string> node_names(const Graph& graph);

}  // namespace camshaft
