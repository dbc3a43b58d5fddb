// Queries and constraints on a `Graph`, for front ends that are built on it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft {

/// The elements of a small integer tensor, if they are the same on every run.
CAMSHAFT_API std::optional<std::vector<int64_t>> known_integers(const Graph& graph, Value value);

/// Promises that the dynamic size `name` is from `least` to `most`, which bounds the sizes that follow from it, those
/// that depend on data too. It has no effect once an input has that size.
CAMSHAFT_API void limit_size(Graph& graph, const std::string& name, int64_t most, int64_t least = 0);

/// A constant that reads `tensor` where it lies, if that is dense host memory. Its elements must stay valid and
/// unchanged while the graph is used. An engine has its own copy of what it needs.
CAMSHAFT_API Value borrow_constant(Graph& graph, const TensorView& tensor);

/// An integer scalar that the host reads, as an int64 size. A run fails unless it is from 0 to the size `most`.
CAMSHAFT_API Value read_size(Graph& graph, Value scalar, Value most);

/// The names of the operators that the outputs need and that compute something.
CAMSHAFT_API std::set<std::string> node_names(const Graph& graph);

}  // namespace camshaft
