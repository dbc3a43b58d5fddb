#pragma once

#include "camshaft/graph.h"
#include "camshaft/metadata.h"
#include "ir/builder.h"

namespace camshaft {

struct Graph::State {
  core::GraphBuilder builder;
  /// Tells this graph's values from those of others.
  uint64_t serial = 0;
  /// The symbol for each name that a dynamic size has been given.
  std::map<std::string, core::Dim> named_sizes;
  /// How many nodes have been given a numbered name, for want of their own.
  size_t operators = 0;
  Metadata metadata;

  /// The builder's value for a public one. Throws if that is from another graph.
  core::Value unwrap(Value value) const;
  Value wrap(core::Value value) const { return {value.id, serial}; }
};

/// The public `Graph::state` only reads.
inline Graph::State& state_of(Graph& graph) { return const_cast<Graph::State&>(graph.state()); }

}  // namespace camshaft
