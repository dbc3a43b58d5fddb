// What the fast kernels for Reduce, Norm and Softmax share.
#pragma once

#include "backends/cuda/operands/post_op.h"

namespace camshaft::core::cuda {

/// A problem with one anchor input, with every operand that it uses re-expressed over four axes.
struct Reduction {
  /// Nothing unless the anchor's type is FP32 or a 16-bit float, and the operands' strides allow `groups`.
  static std::optional<Reduction> over(const Problem& problem, std::span<const AxisGroup> groups,
                                       const std::optional<Bound>& tail_output = {});

  /// How many neighbours on the last axis a thread should take.
  int width() const;
  /// Adds `prologue` and `epilogue`.
  void describe(KernelSpec& spec) const;

  Expr prologue;  ///< At least the load of input 0.
  Expr epilogue;
  std::vector<Bound> operands;  ///< The output is last.
  Shape shape;
  std::optional<Bound> tail_output = {};
};

}  // namespace camshaft::core::cuda
