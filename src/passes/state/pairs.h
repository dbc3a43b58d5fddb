// Finding the outputs that feed inputs in the next run, and relating their sizes to those of the other inputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace camshaft::core::passes {

/// Outputs' names by their inputs'.
using StatePairs = std::map<std::string, std::string>;

/// The nodes that lead from a graph's input to `value` by moving their first input's elements, in running order. It is
/// empty if there is no such path.
std::vector<const Node*> path_from_input(const Graph& graph, Value value);

/// The outputs that are an input with more appended along a dynamic axis, or with some positions written by index.
StatePairs find_caches(const Graph& graph);

/// Moves the pairs to the ends of the inputs and outputs, in the inputs' order.
Graph with_pairs_last(const Graph& graph, const StatePairs& pairs);

/// Gives inputs' sizes of one name one symbol. An input that only a branch reads is imported with symbols of its own.
Graph share_named_sizes(const Graph& graph);

/// Replaces each symbol that only the last `count` inputs have by a number or a size of another input, where the
/// graph's guards show the two to belong together.
Graph link_state_sizes(const Graph& graph, size_t count);

/// Gives each of the last `count` outputs its input's shape, which a guard then checks.
Graph with_matching_shapes(const Graph& graph, size_t count);

Graph without_unread_input(const Graph& graph, std::string_view name);

/// Has each write by index into one of the last `count` inputs make all of its updates, or none if one is out of range.
Graph make_writes_atomic(const Graph& graph, size_t count);

/// Where a pair is only converted to a 16-bit float and back, it is kept in that type.
Graph narrow_state(const Graph& graph, size_t count);

bool mentions(const Dim& size, const Dim& symbol);
/// Adds a node of another graph. `moved` has what stands for each of that graph's values, and gains the results.
void copy_node(GraphBuilder& b, const Node& node, Values& moved);

}  // namespace camshaft::core::passes
