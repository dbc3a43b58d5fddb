#include "compiler/overflow/streamed_product.h"

#include <cmath>

#include "base/file.h"
#include "compiler/accuracy/sample_runner.h"
#include "compiler/overflow/miniature.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core {
namespace {

constexpr int64_t kLeastWeights = 1 << 20, kMostRows = 32;
/// For so few rows the CPU packs no weights.
constexpr int64_t kRowsAtOnce = 8;

/// The same memory, which a plan then has no cause to copy. The caller keeps it alive.
Tensor as_if_owned(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), {tensor.data(), [](void* /*data*/) {}}};
}

/// The matrices that lie side by side along `axis`, as merged projections do.
Values parts_of(const Graph& graph, Value root, int64_t axis) {
  const auto* concat = graph.made_by<ops::Concat>(root);
  return concat != nullptr && concat->axis == axis ? graph.producer(root)->inputs : Values{root};
}

}  // namespace

std::optional<Tensor> streamed_product(const Graph& graph, const Node& node, const std::function<Tensor()>& rows,
                                       const Backends& host) {
  if (!node.op.is<ops::MatMul>() || !passes::is_weight(graph, node.inputs[1])) return std::nullopt;
  const Type& type = graph.type(node.inputs[1]);
  if (type.dtype != DType::f32 || type.rank() != 2 || element_count(type.shape).value() < kLeastWeights)
    return std::nullopt;
  const auto [root, view] = passes::trace(graph, node.inputs[1]);
  const View dense = View::dense(graph.type(root).shape);
  const bool is_transposed = dense.rank() == 2 && view == dense.transposed(Ints{1, 0});
  if (!is_transposed && view != dense) return std::nullopt;

  const Tensor given = rows();
  const int64_t count = cut_down({std::min(given.shape()[0], kMostRows), type.shape[1].value()})[0];
  const Tensor x = fitted(given, {count, type.shape[0].value()});
  // The rows are brought into the range of the weights' type.
  const double factor = std::ldexp(1, std::ilogb(std::max(passes::largest_magnitude(x), 1e-30)) - 10);
  GraphBuilder b;
  const Value scaled = ops::apply(b, Opcode::div, b.constant(x), factor);
  std::vector<Tensor> stored;
  Values columns;
  for (const Value part : parts_of(graph, root, is_transposed ? 0 : 1)) {
    Value weights = b.constant(as_if_owned(stored.emplace_back(passes::narrowest_weight_of(graph, part))));
    if (is_transposed) weights = ops::transpose(b, weights, {1, 0});
    const Value narrow = ops::cast(b, scaled, b.dtype(weights));
    Values products;
    for (int64_t row = 0; row < count; row += kRowsAtOnce) {
      const Value few = ops::slice_axis(b, narrow, 0, row, std::min(kRowsAtOnce, count - row));
      products.push_back(ops::cast(b, b.add1(ops::MatMul{}, {few, weights}), DType::f32));
    }
    columns.push_back(ops::concat(b, products, 0));
  }
  b.output("result", ops::apply(b, Opcode::mul, ops::concat(b, columns, 1), factor));
  const Tensor result = SampleRunner({b.finish()}, host, {.cache_dir = ""}).run({})[0];
  for (const Tensor& weights : stored) evict(weights);
  return result;
}

}  // namespace camshaft::core
