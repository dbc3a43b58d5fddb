#include "passes/precision/widen.h"

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/conv.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/plugin.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/special.h"
#include "ops/views.h"
#include "passes/analysis/walk.h"

namespace camshaft::core::passes {
namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
DType wide(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

Expr widened_expr(const Expr& narrow) {
  Expr expr;
  std::vector<Reg> moved;
  for (Instruction instruction : narrow.code()) {
    instruction.type = wide(instruction.type);
    for (Reg& argument : instruction.args) argument = argument >= 0 ? moved[argument] : argument;
    const bool is_cast = instruction.opcode == Opcode::cast;
    moved.push_back(is_cast ? expr.cast(instruction.args[0], instruction.type) : expr.add(instruction));
  }
  return expr.finish(moved.back());
}

/// A bool scalar: whether `x` has a finite element that `narrow` cannot hold.
Value exceeds(GraphBuilder& b, Value x, DType narrow) {
  const Value flags = ops::map(b, {ops::reshape(b, x, {element_count(b.type(x).shape)})}, [&](Expr& e, auto in) {
    const Reg is_large = e.apply(Opcode::less, e.constant(DType::f32, largest(narrow)), e.apply(Opcode::abs, in[0]));
    return e.apply(Opcode::bit_and, is_large, e.apply(Opcode::bit_not, e.apply(Opcode::is_inf, in[0])));
  });
  return ops::reshape(b, b.add1(ops::Reduce{ops::Reduce::Kind::max, {0}}, {flags}), {});
}

Graph widened_graph(const Graph& graph, bool with_flag);

Op widened_op(const Graph& graph, const Node& node) {
  const auto* bits = node.op.as<ops::BitCast>();
  if (node.op.is<ops::Plugin>() ||
      (bits != nullptr && (is_half(bits->to) || is_half(graph.type(node.inputs[0]).dtype))))
    fail("{} cannot be widened to float32", node.op.name());
  if (const auto* map = node.op.as<ops::Map>()) return ops::Map{widened_expr(map->expr)};
  if (const auto* constant = node.op.as<Constant>()) {
    return Constant{convert(constant->tensor, wide(constant->tensor.dtype()))};
  }
  return transform_subgraphs(node.op, [](const Graph& body) { return widened_graph(body, false); });
}

Graph widened_graph(const Graph& graph, bool with_flag) {
  GraphBuilder b = builder_like(graph);
  Values moved(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) {
    moved[value.index()] = b.input(name, {wide(graph.type(value).dtype), graph.type(value).shape});
  }
  Value flag = ops::scalar(b, DType::boolean, 0);
  for (const Node& node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(moved[input.index()]);
    b.set_origin(node.origin);
    const Values outputs = b.add(widened_op(graph, node), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      moved[node.outputs[i].index()] = outputs[i];
      const DType narrow = graph.type(node.outputs[i]).dtype;
      if (!with_flag || !is_half(narrow) || node.op.is<Constant>() || ops::is_view(node.op)) continue;
      flag = ops::apply(b, Opcode::bit_or, {flag, exceeds(b, outputs[i], narrow)});
    }
    if (!subgraphs_of(node.op).empty()) flag = ops::scalar(b, DType::boolean, 1);  // Their values are out of reach.
  }
  for (const auto& [name, value] : graph.outputs()) b.output(name, moved[value.index()]);
  if (with_flag) b.output("(overflow)", flag);
  return b.finish();
}

struct TypesInUse {
  bool has_halves = false, has_half_gemm = false, has_fp32_gemm = false;

  void add(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      const Op& op = node.op;
      for (const Subgraph& body : subgraphs_of(op)) add(*body);
      if (op.is<Constant>() || node.outputs.empty()) continue;
      const DType dtype = graph.type(node.outputs[0]).dtype;
      const bool multiplies =
          op.is<ops::MatMul>() || op.is<ops::Conv>() || op.is<ops::ConvTranspose>() || op.is<ops::Attention>();
      has_half_gemm = has_half_gemm || (multiplies && is_half(dtype));
      has_fp32_gemm = has_fp32_gemm || (multiplies && dtype == DType::f32);
      has_halves = has_halves || is_half(dtype);
    }
  }
};

}  // namespace

Graph widen(const Graph& graph) { return widened_graph(graph, true); }

bool computes_in_halves(const Graph& graph) {
  TypesInUse types;
  types.add(graph);
  return types.has_half_gemm || (types.has_halves && !types.has_fp32_gemm);
}

}  // namespace camshaft::core::passes
