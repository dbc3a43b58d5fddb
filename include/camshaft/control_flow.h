// Branches, loops and checks in a `Graph`.
//
// While a body's function runs, the graph stands for that body: it must use only the values that it is given, and
// those that it makes. It may be called more than once.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft {

using Branch = std::function<std::vector<Value>(const std::vector<Value>& captured)>;

/// Runs one of two branches, whose results must agree in number, type and rank.
CAMSHAFT_API std::vector<Value> add_if(Graph& graph, Value condition, const std::vector<Value>& captures,
                                       const Branch& if_true, const Branch& if_false);

struct Trip {
  /// A boolean scalar. Without it the loop goes on.
  std::optional<Value> go_on;
  std::vector<Value> carried, slices;
};
/// `number` is an int64 scalar that counts from zero.
using LoopBody =
    std::function<Trip(Value number, const std::vector<Value>& carried, const std::vector<Value>& captured)>;

/// Makes at most `most_trips` trips, and none unless `start` holds. Gives the carried values, then each slice stacked
/// along a new first axis.
CAMSHAFT_API std::vector<Value> add_loop(Graph& graph, std::optional<Value> most_trips, std::optional<Value> start,
                                         const std::vector<Value>& initial, const std::vector<Value>& captures,
                                         const LoopBody& body);

/// Fails the build, or else the run, unless every element of `condition`, which is worked out from shapes, is true.
CAMSHAFT_API void add_assertion(Graph& graph, Value condition, const std::string& message);

}  // namespace camshaft
