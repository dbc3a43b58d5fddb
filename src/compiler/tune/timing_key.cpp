#include "compiler/tune/timing_key.h"

#include <algorithm>

#include "ir/expr_edit.h"

namespace camshaft::core {
namespace {

bool has_eight_bits(const Problem& problem) {
  const auto is_narrow = [](const Operand& x) { return size_of(x.dtype) == 1 && x.dtype != DType::boolean; };
  return std::ranges::any_of(problem.inputs, is_narrow) || std::ranges::any_of(problem.outputs, is_narrow);
}

/// Replaces each floating-point constant by its position, which hides its value and keeps it apart from the others.
void number_constants(Expr& expr) {
  expr = transformed(expr, [](Expr& copy, Instruction step, Reg position) {
    if (step.opcode == Opcode::constant && is_float(step.type)) step.real = position;
    return copy.add(step);
  });
}

void number_constants(Problem& problem) {
  number_constants(problem.prologue);
  number_constants(problem.epilogue);
  for (Link& link : problem.links) number_constants(link.problem);
}

}  // namespace

Digest timing_key(const Problem& problem) {
  if (!has_eight_bits(problem)) return problem.digest();
  Problem plain = problem;
  number_constants(plain);
  return plain.digest();
}

}  // namespace camshaft::core
