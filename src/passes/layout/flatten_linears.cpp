// The rows of a linear layer are independent, so they may go through it in any order. The order chosen is one that
// needs no copy before the layer, or else one that needs none after it.
#include <algorithm>

#include "ir/rewrite.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// The rows, split into `axes` and taken in `order`.
struct RowOrder {
  Shape axes;
  Ints order;
};

Shape appended(Shape shape, const Dim& size) {
  shape.push_back(size);
  return shape;
}

/// The order in which the rows of a permuted dense view lie in memory.
std::optional<Ints> stored_rows(const View& view) {
  std::optional<Ints> order = memory_order(view);
  if (!order || order->back() != std::ssize(*order) - 1) return std::nullopt;
  order->pop_back();
  return order;
}

/// The order in which the views after the layer put its rows.
std::optional<RowOrder> rows_as_read(const Rewriter& r, Value result) {
  constexpr int kMostSteps = 8;
  View view = View::dense(r.source.type(result).shape);
  const Dim width = view.shape.back();
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* reader = r.uses.sole_reader(result);
    if (reader == nullptr || (!is_rearrangement(reader->op) && !reader->op.is<ops::Map>())) break;
    result = reader->outputs[0];
    if (reader->op.is<ops::Map>()) {
      const auto is_full = [&](Value input) { return r.source.type(input).shape == view.shape; };
      if (r.source.type(result).shape != view.shape ||
          std::count_if(reader->inputs.begin(), reader->inputs.end(), is_full) > 1)
        break;
      continue;
    }
    const std::optional<View> next = ops::apply_view(reader->op, view);
    if (!next || next->rank() < 2 || next->shape.back() != width || !stored_rows(*next)) break;
    view = *next;
  }
  const std::optional<Ints> stored = stored_rows(view);
  if (!stored) return std::nullopt;
  return RowOrder{permuted(view.shape, *stored), ops::inverse_order(*stored)};
}

RowOrder choose_rows(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  const Value x = r[node.inputs[0]];
  const Shape shape = b.shape(x);
  const RowOrder as_written{Shape(shape.begin(), shape.end() - 1), identity_order(shape.size() - 1)};
  if (is_empty(shape) || is_empty(r.source.type(node.outputs[0]).shape)) return as_written;
  if (is_copying_reshape(b.graph(), x)) return rows_as_read(r, node.outputs[0]).value_or(as_written);
  const std::optional<Ints> stored = stored_rows(trace(b.graph(), x).view);
  return stored ? RowOrder{as_written.axes, *stored} : as_written;
}

Values flatten(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  if (is_rearrangement(node.op)) return {viewed(b, node.op, r[node.inputs[0]])};
  if (!node.op.is<ops::MatMul>()) return {};
  const Shape& weights = r.source.type(node.inputs[1]).shape;
  const Shape matrix(weights.end() - 2, weights.end());
  if (!std::all_of(weights.begin(), weights.end() - 2, [](const Dim& size) { return size == 1; })) return {};

  const RowOrder rows = choose_rows(r, node);
  Ints order = rows.order;
  order.push_back(std::ssize(order));
  const Dim k_size = r.source.type(node.inputs[0]).shape.back();
  const Value x = transposed(b, reshaped(b, r[node.inputs[0]], appended(rows.axes, k_size)), order);
  const Value gemm =
      b.add1(node.op, {reshaped(b, x, {element_count(rows.axes), k_size}), reshaped(b, r[node.inputs[1]], matrix)});
  const Value split = reshaped(b, gemm, appended(permuted(rows.axes, rows.order), matrix[1]));
  return {reshaped(b, transposed(b, split, ops::inverse_order(order)), r.source.type(node.outputs[0]).shape)};
}

}  // namespace

Graph flatten_linears(const Graph& graph) { return rewrite(graph, flatten); }

}  // namespace camshaft::core::passes
