#include "ir/expr_edit.h"
#include "base/float_types.h"

#include <algorithm>
#include <cmath>

namespace camshaft::core {
namespace {

/// The one instruction that reads `reg`, once, or -1.
Reg sole_reader(const Expr& expr, Reg reg) {
  Reg reader = -1;
  for (Reg i = reg + 1; i <= expr.result(); ++i) {
    const auto reads = std::ranges::count(expr[i].args, reg);
    if (reads > 1 || (reads == 1 && reader >= 0)) return -1;
    if (reads == 1) reader = i;
  }
  return reader;
}

/// Applies one more bound to the clamp, if it is a finite number or bounds nothing.
bool narrow_clamp(EpilogueParts& parts, bool is_upper, double bound) {
  if (!std::isfinite(bound)) return bound == (is_upper ? INFINITY : -INFINITY);
  const auto limited = [&](double x) { return is_upper ? std::min(x, bound) : std::max(x, bound); };
  std::optional<double>& same_side = is_upper ? parts.high : parts.low;
  std::optional<double>& other_side = is_upper ? parts.low : parts.high;
  same_side = limited(same_side.value_or(bound));
  if (other_side) other_side = limited(*other_side);
  return true;
}

}  // namespace

Expr transformed(const Expr& expr, const Replacement& replace) {
  Expr copy;
  std::vector<Reg> moved;
  for (Instruction instruction : expr.code()) {
    for (Reg& arg : instruction.args) arg = arg < 0 ? arg : moved[arg];
    const std::optional<Reg> replacement = replace(copy, instruction, static_cast<Reg>(moved.size()));
    moved.push_back(replacement ? *replacement : copy.add(instruction));
  }
  return moved.empty() ? copy : copy.finish(moved.back());
}

Expr bare_acc(DType type) {
  Expr expr;
  return expr.finish(expr.acc(type));
}

Expr bare_load(size_t operand, DType type) {
  Expr expr;
  return expr.finish(expr.load(static_cast<int64_t>(operand), type));
}

Expr with_acc_at(const Expr& expr, Reg replaced) {
  return transformed(expr, [&](Expr& copy, const Instruction& instruction, Reg position) {
    return position == replaced ? std::optional(copy.acc(instruction.type)) : std::nullopt;
  });
}

Expr without_idle_casts(const Expr& expr) {
  Expr result = expr;
  const Instruction& last = expr[expr.result()];
  if (last.opcode == Opcode::cast && is_16_bit_float(last.type) && expr[last.args[0]].type == DType::f32)
    result.finish(last.args[0]);
  for (Reg reg = 0; reg <= result.result(); ++reg) {
    if (result[reg].opcode != Opcode::cast || result[reg].type != DType::f32) continue;
    const Instruction& source = result[result[reg].args[0]];
    if (source.opcode == Opcode::acc && is_16_bit_float(source.type)) return with_acc_at(result, reg);
  }
  return result;
}

EpilogueParts split_epilogue(const Expr& epilogue, const std::function<bool(int64_t operand)>& takes_addend,
                             bool takes_clamp) {
  EpilogueParts parts{.rest = epilogue};
  const auto absorbs = [&](const Instruction& step, Reg sum) {
    const bool may_clamp = takes_clamp && is_float(step.type);
    if (step.opcode == Opcode::relu) return may_clamp && narrow_clamp(parts, false, 0);
    if (info(step.opcode).arity != 2) return false;
    const Instruction* other = &epilogue[step.args[step.args[0] == sum ? 1 : 0]];
    if (step.opcode == Opcode::min || step.opcode == Opcode::max)
      return may_clamp && other->opcode == Opcode::constant &&
             narrow_clamp(parts, step.opcode == Opcode::min, other->real);
    if (other->opcode == Opcode::cast && other->type == DType::f32) other = &epilogue[other->args[0]];
    const bool adds_load = step.opcode == Opcode::add && other->opcode == Opcode::load;
    if (!adds_load || parts.low || parts.high || !takes_addend(other->integer)) return false;
    parts.addends.push_back(other->integer);
    return true;
  };
  const auto acc = std::ranges::find(epilogue.code(), Opcode::acc, &Instruction::opcode);
  if (acc == epilogue.code().end()) return parts;
  auto sum = static_cast<Reg>(acc - epilogue.code().begin());
  for (Reg next = sole_reader(epilogue, sum); next >= 0 && absorbs(epilogue[next], sum);
       next = sole_reader(epilogue, sum))
    sum = next;
  parts.rest = with_acc_at(epilogue, sum);
  return parts;
}

}  // namespace camshaft::core
