#include "ir/rewrite.h"
#include "ops/movement.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

bool must_decompose(const Graph& graph, const Node& node, const KeepsWhole& keeps_whole) {
  if (node.op.def().decompose == nullptr) return false;
  if (node.op.is<ops::Pad>() || !keeps_whole) return true;
  Types types;
  for (Value input : node.inputs) types.push_back(graph.type(input));
  return !keeps_whole(node.op, types);
}

}  // namespace

Graph decompose(const Graph& graph, const KeepsWhole& keeps_whole) {
  bool changed = false;
  Graph result = rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    if (!must_decompose(r.source, node, keeps_whole)) return {};
    changed = true;
    return node.op.decompose(r.builder, r[node.inputs]);
  });
  // The parts may be composites themselves.
  if (changed) return decompose(result, keeps_whole);
  return result;
}

}  // namespace camshaft::core::passes
