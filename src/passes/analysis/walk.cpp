#include "passes/analysis/walk.h"

#include <algorithm>

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "ops/views.h"

namespace camshaft::core::passes {

GraphBuilder builder_like(const Graph& graph) {
  GraphBuilder builder(graph.symbol_count());
  for (const Guard& guard : graph.guards()) builder.add_guard(guard);
  return builder;
}

PerValue<int> depths(const Graph& graph) {
  PerValue<int> depth(graph);
  for (const Node& node : graph.nodes()) {
    int deepest = 0;
    for (Value input : node.inputs) deepest = std::max(deepest, depth[input]);
    const bool counts = !node.inputs.empty() && !node.op.is<ops::Map>() && !ops::is_view(node.op);
    for (Value output : node.outputs) depth[output] = deepest + (counts ? 1 : 0);
  }
  return depth;
}

bool is_gemm(const Op& op) { return op.is<ops::MatMul>() || op.is<ops::Conv>() || op.is<ops::ConvTranspose>(); }

bool is_product(const Op& op) { return is_gemm(op) || op.is<ops::QuantizedMatMul>(); }

bool every_window_meets_input(const ops::Pool& pool, const Shape& input) {
  for (size_t i = 0; i < pool.window.rank(); ++i) {
    if (pool.window.dilations[i] != 1 || input[i + 1].lower() < 1 || pool.window.before[i].upper() >= pool.taps[i] ||
        pool.window.after[i].upper() >= pool.taps[i]) {
      return false;
    }
  }
  return true;
}

}  // namespace camshaft::core::passes
