#pragma once

#include <optional>

#include "ops/quantize_rows.h"
#include "runtime/problem.h"

namespace camshaft::core {

/// A layer of `ops::QuantizeRows`, or a chain of that with the norm or elementwise maths that makes its rows.
struct RowQuantization {
  /// Nothing for any other problem.
  static std::optional<RowQuantization> of(const Problem& problem);

  ops::QuantizeRows op;
  /// Makes the rows, along its last axis, from the problem's first inputs. It has a prologue, an epilogue and either a
  /// norm or no op. Its output has the type to which the rows are rounded.
  Problem head;
  /// Whether the head's result is the problem's first output.
  bool stores_head = false;
  /// These have the head's shape. The scales and steps are the problem's last two outputs.
  std::optional<Operand> factors;
  Operand scales, steps;
  /// Which of the problem's inputs the factors are.
  size_t factors_input = 1;
};

}  // namespace camshaft::core
