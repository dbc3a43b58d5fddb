#include "passes/attention/skew_positions.h"

#include <algorithm>

#include "base/numeric.h"
#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"

namespace camshaft::core::passes {
namespace {

/// Whether each row of the data picks some of its own columns.
bool picks_columns(const Graph& graph, const Node& node, const ops::Gather& gather) {
  if (gather.shape.size() < 2 || is_empty(gather.shape)) return false;
  Ints from = identity_order(gather.shape.size());
  from.back() = ops::kIndexed;
  const Shape& data = graph.type(node.inputs[0]).shape;
  return gather.from == from && data.back().is_static() &&
         std::equal(data.begin(), data.end() - 1, gather.shape.begin());
}

/// Whether the indices are one constant matrix, of several rows, for all of `shape`'s.
bool is_one_matrix(const Graph& graph, Value indices, Shape shape) {
  std::fill(shape.begin(), shape.end() - 2, 1);
  return is_weight(graph, indices) && graph.type(indices).shape == shape && shape[shape.size() - 2] != 1;
}

/// The product whose matrices are those of `data`, if nothing else reads it.
const Node* product_behind(const Rewriter& r, Value data) {
  const Shape shape = r.source.type(data).shape;
  while (r.uses.sole_reader(data) != nullptr) {
    const Node* node = r.source.producer(data);
    if (node != nullptr && node->op.is<ops::MatMul>())
      return r.source.type(data).shape.back() == shape.back() ? node : nullptr;
    if (node == nullptr || !node->op.is<ops::Reshape>()) break;
    data = node->inputs[0];
  }
  return nullptr;
}

/// The index on each diagonal, from the bottom left. Empty if they vary along one, or any is out of range.
Ints diagonals_of(const Tensor& matrix, int64_t rows, int64_t columns, int64_t limit) {
  const std::vector<double> indices = to_doubles(matrix);
  Ints diagonals(rows + columns - 1);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto index = static_cast<int64_t>(indices[row * columns + column]);
      int64_t& diagonal = diagonals[rows - 1 - row + column];
      if (index < -limit || index >= limit || (row > 0 && column > 0 && index != diagonal)) return {};
      diagonal = index;
    }
  }
  return diagonals;
}

/// `x` has a column for each diagonal, and at least one spare. Read with rows one shorter, each starts a column
/// earlier.
Value skewed(GraphBuilder& b, Value x, const Shape& shape) {
  const Dim& rows = shape[shape.size() - 2];
  const Dim width = b.shape(x).back();
  Shape flat(shape.begin(), shape.end() - 1), shorter = shape;
  flat.back() = rows * width;
  shorter.back() = width - 1;
  const Value shifted = ops::slice_axis(b, ops::reshape(b, x, flat), -1, rows - 1, rows * (width - 1));
  return ops::slice_axis(b, ops::reshape(b, shifted, shorter), -1, 0, shape.back());
}

Values skew(Rewriter& r, const Node& node) {
  constexpr int64_t kAlignment = 8, kMostGrowth = 2;
  const auto* gather = node.op.as<ops::Gather>();
  if (gather == nullptr || !picks_columns(r.source, node, *gather)) return {};
  const Node* product = product_behind(r, node.inputs[0]);
  if (product == nullptr) return {};
  GraphBuilder& b = r.builder;
  const Shape& shape = gather->shape;
  const Value indices = unbroadcast(b, r[node.inputs[1]]);
  if (!is_one_matrix(b.graph(), indices, shape)) return {};
  const int64_t rows = shape[shape.size() - 2].value(), columns = shape.back().value();
  const int64_t positions = r.source.type(node.inputs[0]).shape.back().value();
  const int64_t width = round_up(rows + columns, kAlignment);
  if (width > kMostGrowth * positions) return {};
  Ints diagonals = diagonals_of(weight_of(b.graph(), indices), rows, columns, positions);
  if (diagonals.empty()) return {};
  diagonals.resize(width, int64_t{diagonals.back()});

  r.absorb(*product);
  const Value by_distance = b.constant(tensor_of_ints(DType::i64, {width}, diagonals));
  const Value table = ops::take(b, r[product->inputs[1]], by_distance, -1);
  return {skewed(b, b.add1(product->op, {r[product->inputs[0]], table}), shape)};
}

}  // namespace

Graph skew_positions(const Graph& graph) { return rewrite(graph, skew); }

}  // namespace camshaft::core::passes
