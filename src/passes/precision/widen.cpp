#include "passes/precision/widen.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_types.h"
#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/plugin.h"
#include "ops/pointwise.h"
#include "ops/special.h"
#include "ops/views.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"

namespace camshaft::core::passes {
namespace {

DType wide(DType dtype) { return is_16_bit_float(dtype) ? DType::f32 : dtype; }

/// `x`, times `factor` if `narrow` cannot hold it.
Reg scale_excess(Expr& e, Reg x, Reg factor, DType narrow) {
  // Rounding in earlier layers may take a value that is just inside the range out of it.
  constexpr double kMargin = 0.99;
  const Reg limit = e.constant(DType::f32, kMargin * largest(narrow));
  const Reg is_excess = e.apply(Opcode::less, limit, e.apply(Opcode::abs, x));
  return e.apply(Opcode::select, is_excess, e.apply(Opcode::mul, x, factor), x);
}

/// Casts to a 16-bit float before the last instruction load the factor from operand `factor`.
Expr widened_expr(const Expr& narrow, int64_t factor) {
  Expr expr;
  std::vector<Reg> moved;
  for (const Instruction& original : narrow.code()) {
    Instruction instruction = original;
    instruction.type = wide(original.type);
    for (Reg& argument : instruction.args) argument = argument >= 0 ? moved[argument] : argument;
    const bool is_cast = instruction.opcode == Opcode::cast;
    Reg result = is_cast ? expr.cast(instruction.args[0], instruction.type) : expr.add(instruction);
    if (is_cast && is_16_bit_float(original.type) && &original != &narrow.code().back()) {
      result = scale_excess(expr, result, expr.load(factor, DType::f32), original.type);
    }
    moved.push_back(result);
  }
  return expr.finish(moved.back());
}

Values add_widened(GraphBuilder& b, const Graph& graph, const Node& node, Values inputs, Value factor) {
  const auto* bits = node.op.as<ops::BitCast>();
  const bool casts_half_bits =
      bits != nullptr && (is_16_bit_float(bits->to) || is_16_bit_float(graph.type(node.inputs[0]).dtype));
  if (node.op.is<ops::Plugin>() || casts_half_bits) fail("{} cannot be widened to float32", node.op.name());
  if (const auto* constant = node.op.as<Constant>()) {
    return {b.constant(convert(constant->tensor, wide(constant->tensor.dtype())))};
  }
  if (const auto* map = node.op.as<ops::Map>()) {
    const int64_t extra = std::ssize(inputs);
    const Expr expr = widened_expr(map->expr, extra);
    if (expr.loads(extra)) inputs.push_back(ops::fit(b, factor, graph.type(node.outputs[0]).shape));
    return b.add(ops::Map{expr}, inputs);
  }
  // A body's last input is the factor too, so it becomes the last captured value.
  if (!subgraphs_of(node.op).empty()) inputs.push_back(factor);
  return b.add(transform_subgraphs(node.op, widen), inputs);
}

struct TypesInUse {
  bool has_halves = false, has_half_gemm = false, has_fp32_gemm = false;

  void add(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      const Op& op = node.op;
      for (const Subgraph& body : subgraphs_of(op)) add(*body);
      if (op.is<Constant>() || node.outputs.empty()) continue;
      const DType dtype = graph.type(node.outputs[0]).dtype;
      const bool multiplies = is_product(op) || op.is<ops::Attention>();
      has_half_gemm = has_half_gemm || (multiplies && is_16_bit_float(dtype));
      has_fp32_gemm = has_fp32_gemm || (multiplies && dtype == DType::f32);
      has_halves = has_halves || is_16_bit_float(dtype);
    }
  }
};

}  // namespace

Graph widen(const Graph& graph) {
  GraphBuilder b = builder_like(graph);
  Values moved(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) {
    moved[value.index()] = b.input(name, {wide(graph.type(value).dtype), graph.type(value).shape});
  }
  const Value factor = b.input("(overflow factor)", {DType::f32, {}});
  for (const Node& node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(moved[input.index()]);
    b.set_origin(node.origin);
    const Values outputs = add_widened(b, graph, node, std::move(inputs), factor);
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value result = outputs[i];
      const DType narrow = graph.type(node.outputs[i]).dtype;
      if (is_16_bit_float(narrow) && !ops::is_view(node.op) && !is_weight(graph, node.outputs[i])) {
        result = ops::map(b, {result, factor}, [&](Expr& e, auto in) { return scale_excess(e, in[0], in[1], narrow); });
      }
      moved[node.outputs[i].index()] = result;
    }
  }
  for (const auto& [name, value] : graph.outputs()) b.output(name, moved[value.index()]);
  return b.finish();
}

bool computes_in_halves(const Graph& graph) {
  TypesInUse types;
  types.add(graph);
  return types.has_half_gemm || (types.has_halves && !types.has_fp32_gemm);
}

}  // namespace camshaft::core::passes
