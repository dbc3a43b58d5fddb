// A model that multiplies with `bmm` first merges its batch and heads, which copies a transposed or repeated operand.
#include "ir/rewrite.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// `x` with two batch axes, if a copy merged those.
Value before_merging(GraphBuilder& b, Value x) {
  const auto* transpose = b.graph().made_by<ops::Transpose>(x);
  const bool turned = transpose != nullptr && transpose->order == matrix_transpose_order(3);
  if (turned) x = b.graph().producer(x)->inputs[0];
  if (!is_copying_reshape(b.graph(), x)) return {};
  const Value source = b.graph().producer(x)->inputs[0];
  const Shape from = b.shape(source), to = b.shape(x);
  if (from.size() != 4 || from[2] != to[1] || from[3] != to[2]) return {};
  return turned ? transposed(b, source, matrix_transpose_order(4)) : source;
}

Values split(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  if (!node.op.is<ops::MatMul>()) return {};
  Values operands = r[node.inputs];
  const Shape result = r.source.type(node.outputs[0]).shape;
  if (result.size() != 3 || is_empty(result) || b.shape(operands[0])[0] != b.shape(operands[1])[0]) return {};
  const Values sources = {before_merging(b, operands[0]), before_merging(b, operands[1])};
  if (!sources[0] && !sources[1]) return {};
  const Shape batches = b.shape(sources[0] ? sources[0] : sources[1]);
  for (size_t i = 0; i < 2; ++i) {
    const Shape matrix = b.shape(operands[i]), wanted = {batches[0], batches[1], matrix[1], matrix[2]};
    operands[i] = sources[i] && b.shape(sources[i]) == wanted ? sources[i] : reshaped(b, operands[i], wanted);
  }
  // Without their broadcast, repeated weights are packed once.
  const Value small = unbroadcast(b, operands[1]);
  if (b.shape(small)[2] == b.shape(operands[1])[2] && b.shape(small)[3] == result[2]) operands[1] = small;
  return {reshaped(b, b.add1(node.op, operands), result)};
}

}  // namespace

Graph split_batches(const Graph& graph) { return rewrite(graph, split); }

}  // namespace camshaft::core::passes
