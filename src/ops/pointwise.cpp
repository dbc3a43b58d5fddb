#include "ops/pointwise.h"

#include <numeric>

#include "base/error.h"
#include "ir/dim_real.h"
#include "ops/conv.h"
#include "ops/loops.h"
#include "ops/matmul.h"
#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"

namespace camshaft::core::ops {
namespace {

/// Checks `expr`'s leaves against the inputs, which must fit `shape`, and against the anchor's result type.
void check_leaves(TypeContext& c, const Expr& expr, const Shape& shape, std::optional<DType> acc = {}) {
  for (const Instruction& leaf : expr.code()) {
    if (leaf.opcode == Opcode::acc && leaf.type != acc) fail("acc is not {} here", name_of(leaf.type));
    if (leaf.opcode != Opcode::load) continue;
    if (leaf.integer < 0 || leaf.integer >= std::ssize(c.inputs())) fail("there is no input {}", leaf.integer);
    const Type& input = c.input(leaf.integer);
    if (input.dtype != leaf.type) fail("input {} is {}, not {}", leaf.integer, input.str(), name_of(leaf.type));
    c.require_fits(input.shape, shape, "an operand");
  }
}

Dim absolute(const Dim& x) { return max(x, -x); }
Dim sign_of(const Dim& x) { return is_at_most(1, x) - is_at_most(x, -1); }

Dim truncated_quotient(const Dim& a, const Dim& b) {
  if (a.lower() >= 0 && b.lower() >= 0) return floor_div(a, b);
  return select(is_at_most(0, a * sign_of(b)), floor_div(a, b), ceil_div(a, b));
}

std::optional<Dim> formula(const Expr& expr, const Instruction& instruction, const Dim& a, const Dim& b, const Dim& c) {
  if (instruction.opcode == Opcode::constant && is_float(instruction.type)) return real_constant(instruction.real);
  if (instruction.opcode != Opcode::constant && instruction.opcode != Opcode::select) {
    const DType from = expr[instruction.args[0]].type;
    if (is_float(from) || is_float(instruction.type)) return real_formula(instruction, from, a, b);
  }
  const bool logical = instruction.type == DType::boolean;
  using enum Opcode;
  // clang-format off
  switch (instruction.opcode) {
    case constant: return instruction.integer;
    case cast: return logical ? 1 - is_equal(a, 0) : a;
    case select: return core::select(a, b, c);
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return truncated_quotient(a, b);
    case rem: return core::select(is_equal(b, 0), 0, a - truncated_quotient(a, b) * b);
    case mod: return floor_mod(a, b);
    case min: return core::min(a, b);
    case max: return core::max(a, b);
    case neg: return -a;
    case abs: return absolute(a);
    case sign: return sign_of(a);
    case relu: return core::max(a, 0);
    case equal: return is_equal(a, b);
    case less: return is_at_most(a + 1, b);
    case less_equal: return is_at_most(a, b);
    case bit_and: return logical ? std::optional(core::min(a, b)) : std::nullopt;
    case bit_or: return logical ? std::optional(either(a, b)) : std::nullopt;
    case bit_xor: return logical ? std::optional(1 - is_equal(a, b)) : std::nullopt;
    case bit_not: return logical ? std::optional(1 - a) : std::nullopt;
    default: return std::nullopt;
  }
  // clang-format on
}

/// Whether `type` holds the value without wrapping. A dynamic size that a model keeps in int32 is assumed to fit.
bool holds(DType type, const Dim& value) {
  if (is_float(type)) return !is_narrow_float(type);
  if (type == DType::i64 || (type == DType::i32 && !value.is_static())) return true;
  return value.lower() >= (is_integer(type) && !is_unsigned(type) ? -largest(type) : 0) &&
         value.upper() <= largest(type);
}

}  // namespace

Types Map::infer(TypeContext& c) const {
  if (expr.empty()) fail("it has no expression");
  Shape shape(c.inputs().empty() ? 0 : c.input(0).rank(), 1);
  for (const Type& input : c.inputs()) {
    for (size_t i = 0; i < std::min(shape.size(), input.rank()); ++i) {
      if (shape[i] == 1) shape[i] = input.shape[i];
    }
  }
  for (const Type& input : c.inputs()) c.require_fits(input.shape, shape, "an operand");
  check_leaves(c, expr, shape);
  return {{expr.type(), shape}};
}

void Map::reference(const Evaluation& e) const { evaluate(expr, e.in, nullptr, e.out[0]); }

std::optional<Shape> Map::on_dims(std::span<const DimTensor> in, const Ints& shape) const {
  Shape results;
  const auto element = [&](const Ints& index) -> std::optional<Dim> {
    Shape registers;
    const auto arg = [&](Reg reg) { return reg < 0 ? Dim() : registers[reg]; };
    for (const Instruction& i : expr.code()) {
      const std::optional<Dim> value = i.opcode == Opcode::load
                                           ? in[i.integer].values[dot(index, broadcast_strides(in[i.integer].shape))]
                                           : formula(expr, i, arg(i.args[0]), arg(i.args[1]), arg(i.args[2]));
      if (!value || !holds(i.type, *value)) return std::nullopt;
      registers.push_back(*value);
    }
    return registers.back();
  };
  try {
    for_each_index(shape, [&](const Ints& index) {
      if (const std::optional<Dim> value = element(index)) results.push_back(*value);
    });
  } catch (const Error&) {
    return std::nullopt;  // It overflows as a formula, so a kernel computes it and wraps.
  }
  return std::ssize(results) == product(shape) ? std::optional(results) : std::nullopt;
}

bool Fused::takes_prologue(const Op& op) { return op.is<Reduce>() || op.is<Softmax>() || op.is<Norm>(); }

bool Fused::takes_epilogue(const Op& op) {
  return takes_prologue(op) || op.is<MatMul>() || op.is<QuantizedMatMul>() || op.is<Conv>() || op.is<ConvTranspose>() ||
         op.is<Pool>() || op.is<Rotary>();
}

Types Fused::infer(TypeContext& c) const {
  if (!takes_epilogue(anchor) || (!prologue.empty() && !takes_prologue(anchor)))
    fail("{} cannot be fused", anchor.str());
  if (anchor_inputs < 1 || anchor_inputs > std::ssize(c.inputs())) fail("the anchor's inputs are missing");
  Types inputs(c.inputs().begin(), c.inputs().begin() + anchor_inputs);
  if (!prologue.empty()) {
    check_leaves(c, prologue, inputs[0].shape);
    inputs[0].dtype = prologue.type();
  }
  TypeContext inner(inputs);
  Type result = anchor.infer(inner)[0];
  c.guards().insert(c.guards().end(), inner.guards().begin(), inner.guards().end());
  if (epilogue.empty()) return {result};
  check_leaves(c, epilogue, result.shape, result.dtype);
  return {{epilogue.type(), result.shape}};
}

void Fused::reference(const Evaluation& e) const {
  std::vector<Tensor> inputs(e.in.begin(), e.in.begin() + anchor_inputs);
  if (!prologue.empty()) {
    inputs[0] = Tensor(widened(prologue.type()), e.in[0].shape());
    evaluate(prologue, e.in, nullptr, inputs[0]);
  }
  if (epilogue.empty()) return anchor.reference({inputs, e.out, e.symbols});
  const DType type = inputs.size() == 2 ? product_type(inputs[0].dtype(), inputs[1].dtype()) : inputs[0].dtype();
  const Tensor acc(widened(type), e.out[0].shape());
  anchor.reference({inputs, {&acc, 1}, e.symbols});
  evaluate(epilogue, e.in, &acc, e.out[0]);
}

Types Iota::infer(TypeContext& c) const {
  c.require_inputs(0);
  return {{DType::i64, {length}}};
}

void Iota::reference(const Evaluation& e) const {
  const std::span<int64_t> values = e.out[0].as<int64_t>();
  std::iota(values.begin(), values.end(), 0);
}

CAMSHAFT_DEFINE_OP(Map);
CAMSHAFT_DEFINE_OP(Fused);
CAMSHAFT_DEFINE_OP(Iota);

}  // namespace camshaft::core::ops
