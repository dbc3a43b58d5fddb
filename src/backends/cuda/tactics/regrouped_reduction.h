// What the fast kernels for Reduce, Norm and Softmax share.
#pragma once

#include "backends/cuda/tactics/recipe.h"

namespace camshaft::core::cuda {

/// A problem with one anchor input, with every operand that it uses re-expressed over four axes.
struct Reduction {
  /// Nothing unless the anchor's type is FP32 or a 16-bit float, and the operands' strides allow `groups`.
  static std::optional<Reduction> over(const Problem& problem, std::span<const AxisGroup> groups);

  /// How many neighbours on the last axis a thread should take.
  int width() const;
  /// Adds `prologue`, `epilogue` and `out`.
  void describe(Recipe& recipe) const;

  Expr prologue;  ///< At least the load of input 0.
  Expr epilogue;
  std::vector<Bound> operands;  ///< The output is last.
  Shape shape;
};

}  // namespace camshaft::core::cuda
