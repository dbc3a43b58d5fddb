#include "backends/cuda/codegen/expr_edits.h"

namespace camshaft::core::cuda {

Expr with_acc_at(const Expr& expr, Reg replaced) {
  Expr result;
  std::vector<Reg> regs;
  for (Instruction instruction : expr.code()) {
    for (Reg& arg : instruction.args) arg = arg >= 0 ? regs[arg] : arg;
    regs.push_back(std::ssize(regs) == replaced ? result.acc(instruction.type) : result.add(instruction));
  }
  result.finish(regs.back());
  return result;
}

Expr without_idle_casts(const Expr& expr) {
  const auto is_half = [](DType type) { return type == DType::f16 || type == DType::bf16; };
  Expr result = expr;
  const Instruction& last = expr[expr.result()];
  if (last.opcode == Opcode::cast && is_half(last.type) && expr[last.args[0]].type == DType::f32)
    result.finish(last.args[0]);
  for (Reg reg = 0; reg <= result.result(); ++reg) {
    if (result[reg].opcode != Opcode::cast || result[reg].type != DType::f32) continue;
    const Instruction& source = result[result[reg].args[0]];
    if (source.opcode == Opcode::acc && is_half(source.type)) return with_acc_at(result, reg);
  }
  return result;
}

}  // namespace camshaft::core::cuda
