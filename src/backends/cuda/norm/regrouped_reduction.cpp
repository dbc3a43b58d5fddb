#include "backends/cuda/norm/regrouped_reduction.h"

#include <algorithm>

#include "ir/expr_edit.h"

namespace camshaft::core::cuda {

std::optional<Reduction> Reduction::over(const Problem& problem, std::span<const AxisGroup> groups,
                                         const std::optional<Bound>& tail_output) {
  Reduction reduction{problem.prologue, problem.epilogue, bound_operands(problem), {}, tail_output};
  if (reduction.prologue.empty()) reduction.prologue = bare_load(0, problem.inputs[0].dtype);
  if (!is_common_float(reduction.prologue.type())) return std::nullopt;
  std::vector<Bound*> used = {&reduction.operands.back()};
  for (int64_t i = 0; i < std::ssize(problem.inputs); ++i) {
    if (reduction.prologue.loads(i) || reduction.epilogue.loads(i)) used.push_back(&reduction.operands[i]);
  }
  if (tail_output) used.push_back(&*reduction.tail_output);
  if (!regroup(used, problem.inputs[0].shape, groups)) return std::nullopt;
  reduction.shape = reduction.operands.back().shape;
  return reduction;
}

int Reduction::width() const {
  int widest = 1;
  for (const int64_t i : loaded_operands(prologue)) widest = std::max(widest, vector_width(operands[i]));
  return std::min(widest, 8);
}

void Reduction::describe(KernelSpec& spec) const {
  spec.add("prologue", expression(prologue, maths_for(prologue.type()), operands));
  spec.add("epilogue", stored_expression(epilogue, operands));
}

}  // namespace camshaft::core::cuda
