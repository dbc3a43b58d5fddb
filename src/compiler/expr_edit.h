#pragma once

#include <vector>

#include "ir/expr.h"

namespace camshaft::core {

/// A copy of `expr` after `edit(instruction, position)` has changed each instruction.
template <class Edit>
Expr edited(const Expr& expr, const Edit& edit) {
  Expr result;
  std::vector<Reg> moved;
  for (Instruction instruction : expr.code()) {
    for (Reg& arg : instruction.args) arg = arg < 0 ? arg : moved[arg];
    edit(instruction, moved.size());
    moved.push_back(result.add(instruction));
  }
  return moved.empty() ? result : result.finish(moved.back());
}

}  // namespace camshaft::core
