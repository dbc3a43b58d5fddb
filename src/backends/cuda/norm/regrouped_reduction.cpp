#include "backends/cuda/norm/regrouped_reduction.h"

#include <algorithm>

namespace camshaft::core::cuda {

std::optional<Reduction> Reduction::over(const Problem& problem, std::span<const AxisGroup> groups,
                                         const std::optional<Bound>& tail_output) {
  Reduction reduction{problem.prologue, problem.epilogue, bound_operands(problem), {}};
  if (reduction.prologue.empty()) reduction.prologue.finish(reduction.prologue.load(0, problem.inputs[0].dtype));
  if (!is_common_float(reduction.prologue.type())) return std::nullopt;
  Ints used;
  for (int64_t i = 0; i < std::ssize(problem.inputs); ++i) {
    if (reduction.prologue.loads(i) || reduction.epilogue.loads(i)) used.push_back(i);
  }
  used.push_back(std::ssize(problem.inputs));
  if (tail_output) used.push_back(used.back() + 1), reduction.operands.push_back(*tail_output);
  if (!regroup(reduction.operands, used, problem.inputs[0].shape, groups)) return std::nullopt;
  if (tail_output) reduction.tail_output = reduction.operands.back(), reduction.operands.pop_back();
  reduction.shape = reduction.operands.back().shape;
  return reduction;
}

int Reduction::width() const {
  int widest = 1;
  for (const int64_t i : loaded_operands(prologue)) widest = std::max(widest, vector_width(operands[i]));
  return std::min(widest, 8);
}

void Reduction::describe(KernelSpec& spec) const {
  spec.expression("prologue", prologue, maths_for(prologue.type()), operands);
  spec.stored_expression("epilogue", epilogue, operands);
}

}  // namespace camshaft::core::cuda
