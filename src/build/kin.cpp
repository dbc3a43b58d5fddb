#include "build/kin.h"

#include <algorithm>

namespace camshaft::core {
namespace {

bool has_eight_bits(const Problem& problem) {
  const auto is_narrow = [](const Operand& x) { return size_of(x.dtype) == 1 && x.dtype != DType::boolean; };
  return std::any_of(problem.inputs.begin(), problem.inputs.end(), is_narrow) ||
         std::any_of(problem.outputs.begin(), problem.outputs.end(), is_narrow);
}

/// Gives each floating-point constant its position for a value.
void number_constants(Expr& expr) {
  Expr result;
  std::vector<Reg> moved;
  for (Instruction instruction : expr.code()) {
    for (Reg& arg : instruction.args) arg = arg < 0 ? arg : moved[arg];
    if (instruction.opcode == Opcode::constant && is_float(instruction.type))
      instruction.real = static_cast<double>(moved.size());
    moved.push_back(result.add(instruction));
  }
  if (!moved.empty()) expr = result.finish(moved.back());
}

void number_constants(Problem& problem) {
  number_constants(problem.prologue);
  number_constants(problem.epilogue);
  for (Link& link : problem.links) number_constants(link.problem);
}

}  // namespace

Digest kin_of(const Problem& problem) {
  if (!has_eight_bits(problem)) return problem.digest();
  Problem plain = problem;
  number_constants(plain);
  return plain.digest();
}

}  // namespace camshaft::core
