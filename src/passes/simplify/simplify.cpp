#include <algorithm>
#include <cstring>

#include "ops/conv.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/affine_index.h"
#include "passes/analysis/algebra.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// The one value that fills a constant, or a view of one.
std::optional<Tensor> uniform_value(const Graph& graph, Value value) {
  const Tensor* tensor = graph.constant(trace(graph, value).root);
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  const size_t width = size_of(tensor->dtype());
  const auto* bytes = static_cast<const char*>(tensor->data());
  if (std::memcmp(bytes, bytes + width, tensor->bytes() - width) != 0) return std::nullopt;
  return Tensor(tensor->dtype(), {}, tensor->storage());
}

Expr with_scalars_inlined(const Graph& graph, const Expr& expr, const Values& operands) {
  Expr result;
  return result.finish(result.splice(expr, [&](const Instruction& load) {
    const std::optional<Tensor> scalar = uniform_value(graph, operands[load.integer]);
    if (!scalar) return result.add(load);
    return is_float(load.type) ? result.constant(load.type, to_doubles(*scalar)[0])
                               : result.integer(load.type, to_ints(*scalar)[0]);
  }));
}

/// Decides comparisons of a range with a number that lies outside it, as in a mask built from `position >= 0`.
Expr with_ranges_compared(const Graph& graph, const Expr& expr, const Values& operands) {
  const auto bounds = [&](const Instruction& x) -> std::optional<std::pair<int64_t, int64_t>> {
    if (x.type != DType::i64) return std::nullopt;
    if (x.opcode == Opcode::constant) return std::pair(x.integer, x.integer);
    const auto affine_index = x.opcode == Opcode::load ? as_affine_index(graph, operands[x.integer]) : std::nullopt;
    return affine_index ? std::optional(bounds_of(*affine_index)) : std::nullopt;
  };
  return transformed(expr, [&](Expr& e, const Instruction& compare, Reg) -> std::optional<Reg> {
    const bool strict = compare.opcode == Opcode::less;
    if (!strict && compare.opcode != Opcode::less_equal) return std::nullopt;
    const auto left = bounds(e[compare.args[0]]), right = bounds(e[compare.args[1]]);
    if (!left || !right) return std::nullopt;
    if (strict ? left->second < right->first : left->second <= right->first) return e.integer(DType::boolean, 1);
    if (strict ? left->first >= right->second : left->first > right->second) return e.integer(DType::boolean, 0);
    return std::nullopt;
  });
}

/// Moves the maths on constant operands alone into Maps of its own, which fold, and appends those to `operands`.
Expr with_constants_hoisted(GraphBuilder& b, const Expr& expr, Values& operands, size_t rank) {
  enum Depends : uint8_t { on_nothing, on_constants, on_inputs };
  std::vector<Depends> depends;
  for (const Instruction& instruction : expr.code()) {
    Depends on = on_nothing;
    if (instruction.opcode == Opcode::load) on = b.is_known(operands[instruction.integer]) ? on_constants : on_inputs;
    for (int i = 0; i < info(instruction.opcode).arity; ++i) on = std::max(on, depends[instruction.args[i]]);
    depends.push_back(on);
  }
  if (depends.back() != on_inputs) return expr;
  Expr result;
  std::vector<Reg> registers;
  for (Instruction instruction : expr.code()) {
    const bool varies = depends[registers.size()] == on_inputs;
    for (int i = 0; i < info(instruction.opcode).arity; ++i) {
      const Reg argument = instruction.args[i];
      const Instruction& source = expr[argument];
      // Storing a narrow float would round it.
      if (varies && depends[argument] == on_constants && source.opcode != Opcode::load &&
          !is_narrow_float(source.type) && result[registers[argument]].opcode != Opcode::load) {
        operands.push_back(emit_map(b, Expr(expr).finish(argument), operands, rank));
        registers[argument] = result.load(std::ssize(operands) - 1, source.type);
      }
      instruction.args[i] = registers[argument];
    }
    registers.push_back(result.add(instruction));
  }
  return result.finish(registers.back());
}

/// Undoes a cast to a wider type and back.
Value without_round_trip(const Graph& graph, Value value) {
  const Term outer(graph, value);
  if (!outer.is(Opcode::cast) || !outer[0].is(Opcode::cast)) return value;
  const Term source = outer[0][0];
  return source.value() && source.type() == outer.type() && is_lossless(source.type(), outer[0].type()) ? source.value()
                                                                                                        : value;
}

/// Maths on broadcast operands is done before the broadcast.
Value simplify_map(GraphBuilder& b, const Expr& original, Values operands, const Shape& shape) {
  for (Value& operand : operands) operand = unbroadcast(b, operand);
  const Expr inlined =
      simplified(with_ranges_compared(b.graph(), with_scalars_inlined(b.graph(), original, operands), operands));
  const Expr expr = with_constants_hoisted(b, inlined, operands, shape.size());
  const Value result = emit_map(b, expr, operands, shape.size());
  return ops::broadcast_to(b, without_round_trip(b.graph(), result), shape);
}

Values simplify_concat(GraphBuilder& b, int64_t axis, Values parts) {
  std::erase_if(parts, [&](Value part) { return b.graph().type(part).shape[axis] == 0; });
  if (parts.empty()) return {};
  return parts.size() == 1 ? parts : b.add(ops::Concat{axis}, parts);
}

/// As an adaptive pooling is, where the input already has the wanted size.
bool is_idle(const ops::Pool& pool) {
  const Ints ones(pool.taps.size(), 1);
  const Shape zeros(pool.taps.size(), 0);
  return pool.taps == ones && pool.window.strides == ones && pool.window.before == zeros && pool.window.after == zeros;
}

Values simplify_node(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  Values inputs = r[node.inputs];

  if (ops::is_view(node.op)) return {viewed(b, node.op, inputs[0])};
  if (const auto* concat = node.op.as<ops::Concat>()) return simplify_concat(b, concat->axis, inputs);
  if (const auto* pool = node.op.as<ops::Pool>(); pool != nullptr && is_idle(*pool)) return inputs;
  if (const auto* map = node.op.as<ops::Map>()) {
    return {simplify_map(b, map->expr, inputs, r.source.type(node.outputs[0]).shape)};
  }
  if (node.op.is<ops::Attention>() && inputs.size() >= 4) {
    inputs[3] = unbroadcast(b, inputs[3]);
    return b.add(node.op, inputs);
  }
  return {};
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, simplify_node); }

}  // namespace camshaft::core::passes
