#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace camshaft::core {

/// One pass's walk over a graph. A rule matches on `source` and adds to `builder`.
struct Rewriter {
  const Graph& source;
  const Uses uses;
  GraphBuilder& builder;
  Values replacements;

  /// What stands for a value of `source` whose node has been visited.
  Value operator[](Value old) const { return replacements[old.index()]; }
  Values operator[](const Values& old) const;
  /// Adds `node`'s origin to that of the nodes added from now on, for a rule that replaces `node` too.
  void absorb(const Node& node);
};

/// Returns what replaces the node's outputs, or nothing to copy the node. The shapes must be equal at run time.
using Rule = std::function<Values(Rewriter&, const Node&)>;

/// Rebuilds a graph node by node, sub-graphs first, and drops what is no longer used.
Graph rewrite(const Graph& graph, const Rule& rule);

/// `op`, with each of its sub-graphs replaced.
Op transform_subgraphs(const Op& op, const std::function<Graph(const Graph&)>& transform);
std::vector<Subgraph> subgraphs_of(const Op& op);

/// Rebuilds a graph with its symbols replaced, folding what becomes known.
Graph substitute(const Graph& graph, const std::function<Dim(const Symbol&)>& replacement);

/// Adds `graph`'s nodes and guards to `builder`, reading `inputs`, and returns its outputs.
Values inline_graph(GraphBuilder& builder, const Graph& graph, const Values& inputs);

}  // namespace camshaft::core
