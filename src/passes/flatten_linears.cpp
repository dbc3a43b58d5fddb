#include <algorithm>

#include "ir/rewrite.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "passes/strides.h"

namespace camshaft::core::passes {
namespace {

Values flatten(Rewriter& r, const Node& node) {
  if (!node.op.is<ops::MatMul>()) return {};
  const Shape& x = r.source.type(node.inputs[0]).shape;
  const Shape& weights = r.source.type(node.inputs[1]).shape;
  const auto matrix = weights.end() - 2;
  if (x.size() == 2 || !std::all_of(weights.begin(), matrix, [](const Dim& size) { return size == 1; })) return {};
  GraphBuilder& b = r.builder;
  const Value rows = reshaped(b, r[node.inputs[0]], {element_count(std::span(x).first(x.size() - 1)), x.back()});
  const Value product = b.add1(node.op, {rows, reshaped(b, r[node.inputs[1]], Shape(matrix, weights.end()))});
  return {reshaped(b, product, r.source.type(node.outputs[0]).shape)};
}

}  // namespace

Graph flatten_linears(const Graph& graph) { return rewrite(graph, flatten); }

}  // namespace camshaft::core::passes
