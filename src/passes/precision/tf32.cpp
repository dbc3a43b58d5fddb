#include "passes/precision/tf32.h"

#include "ops/make.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// Veltkamp's splitting, whose high part is the nearest number with 13 bits fewer. It overflows near FP32's limit.
Reg high_part(Expr& e, std::span<const Reg> in) {
  const Reg spread = e.apply(Opcode::mul, in[0], e.constant(DType::f32, (1 << 13) + 1));
  const Reg high = e.apply(Opcode::sub, spread, e.apply(Opcode::sub, spread, in[0]));
  return e.apply(Opcode::select, e.apply(Opcode::is_nan, high), in[0], high);
}

/// A GPU runs these on its FP32 units.
bool is_depthwise(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  return conv != nullptr && conv->groups > 1 && graph.type(node.inputs[1]).shape.back() == 1;
}

}  // namespace

Graph round_to_tf32(const Graph& graph) {
  return fold_constants(rewrite(graph, [](Rewriter& r, const Node& node) -> Values {
    if (!is_gemm(node.op) || r.source.type(node.inputs[0]).dtype != DType::f32 || is_depthwise(r.source, node))
      return {};
    Values inputs = r[node.inputs];
    for (Value& operand : std::span(inputs).first(2)) operand = ops::map(r.builder, {operand}, high_part);
    return r.builder.add(node.op, inputs);
  }));
}

}  // namespace camshaft::core::passes
