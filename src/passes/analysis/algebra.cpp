#include "passes/analysis/algebra.h"

#include <algorithm>
#include <optional>

namespace camshaft::core::passes {
namespace {

bool is_number(const Expr& e, Reg reg, int number) {
  return e[reg].opcode == Opcode::constant &&
         (is_float(e[reg].type) ? e[reg].real == number : e[reg].integer == number);
}

std::optional<Reg> computed(Expr& e, const Instruction& instruction) {
  const int arity = info(instruction.opcode).arity;
  const auto is_constant = [&](Reg reg) { return e[reg].opcode == Opcode::constant; };
  if (arity == 0 || !std::all_of(instruction.args.begin(), instruction.args.begin() + arity, is_constant)) return {};
  // Narrow arithmetic is carried in FP32, and only a cast rounds.
  if (is_narrow_float(instruction.type) && instruction.opcode != Opcode::cast) return {};
  Expr alone;
  Instruction copy = instruction;
  for (int i = 0; i < arity; ++i) copy.args[i] = alone.add(e[instruction.args[i]]);
  const Tensor result(instruction.type, {});
  evaluate(alone.finish(alone.add(copy)), {}, nullptr, result);
  return is_float(result.dtype()) ? e.constant(result.dtype(), to_doubles(result)[0])
                                  : e.integer(result.dtype(), to_ints(result)[0]);
}

/// If one argument of a commutative opcode is the constant `number`, the other one.
std::optional<Reg> beside(const Expr& e, const Instruction& instruction, int number) {
  if (is_number(e, instruction.args[1], number)) return instruction.args[0];
  if (is_number(e, instruction.args[0], number)) return instruction.args[1];
  return std::nullopt;
}

std::optional<Reg> power(Expr& e, Reg x, Reg exponent) {
  if (is_number(e, exponent, 1)) return x;
  if (!is_number(e, exponent, 2) && !is_number(e, exponent, 3)) return std::nullopt;
  const Reg square = e.apply(Opcode::mul, x, x);
  return is_number(e, exponent, 2) ? square : e.apply(Opcode::mul, square, x);
}

std::optional<Reg> logical(Expr& e, const Instruction& instruction) {
  if (instruction.type != DType::boolean) return std::nullopt;
  const int neutral = instruction.opcode == Opcode::bit_and ? 1 : 0;
  if (beside(e, instruction, 1 - neutral)) return e.integer(DType::boolean, 1 - neutral);
  return beside(e, instruction, neutral);
}

std::optional<Reg> reduced(Expr& e, const Instruction& instruction) {
  const auto [x, y, z] = instruction.args;
  switch (instruction.opcode) {
    case Opcode::add:
      return beside(e, instruction, 0);
    case Opcode::mul:
      return beside(e, instruction, 1);
    case Opcode::sub:
      return is_number(e, y, 0) ? std::optional(x) : std::nullopt;
    case Opcode::div:
      if (is_number(e, x, 1) && e[y].opcode == Opcode::sqrt) return e.apply(Opcode::rsqrt, e[y].args[0]);
      return is_number(e, y, 1) ? std::optional(x) : std::nullopt;
    case Opcode::pow:
      return power(e, x, y);
    case Opcode::max:
      if (const auto other = beside(e, instruction, 0)) return e.apply(Opcode::relu, *other);
      return std::nullopt;
    case Opcode::neg:
    case Opcode::bit_not:
      return e[x].opcode == instruction.opcode ? std::optional(e[x].args[0]) : std::nullopt;
    case Opcode::bit_and:
    case Opcode::bit_or:
      return logical(e, instruction);
    case Opcode::select:
      if (y == z || is_number(e, x, 1)) return y;
      return is_number(e, x, 0) ? std::optional(z) : std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

Expr simplified(const Expr& expr) {
  return transformed(expr, [](Expr& e, const Instruction& instruction, Reg) {
    const std::optional<Reg> constant = computed(e, instruction);
    return constant ? constant : reduced(e, instruction);
  });
}

bool is_lossless(DType from, DType to) {
  if (from == to || from == DType::boolean) return true;
  if (to == DType::boolean || size_of(to) <= size_of(from)) return false;
  if (is_float(from)) return is_float(to) && !is_narrow_float(to);
  return is_float(to) || is_unsigned(from) || !is_unsigned(to);
}

}  // namespace camshaft::core::passes
