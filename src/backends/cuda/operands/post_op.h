#pragma once

#include "backends/cuda/operands/tensors.h"

namespace camshaft::core::cuda {

/// A layer, the head, with any elementwise layer after it that reads nothing else, such as quantisation: the tail.
struct PostOp {
  /// Nothing for any other chain.
  static std::optional<PostOp> of(const Problem& problem);

  /// Adds what `store_with_tail` in operands/four_axes.cuh needs, with the two results under these views.
  void describe(KernelSpec& spec, const Bound& head_output, const std::optional<Bound>& tail_output) const;

  const Problem& head;
  bool stores_head = true;
  /// Its `acc` is the head's result, rounded to the head's output type.
  Expr tail = {};
  std::optional<Bound> output = {};
};

}  // namespace camshaft::core::cuda
