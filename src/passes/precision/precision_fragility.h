#pragma once

#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// Reasons, found from the graph alone, why a value would suffer in a 16-bit float.
struct Fragility {
  /// It is a square or a higher power of something that grows with the model's inputs, so it may be far out of range.
  bool is_power = false;
  /// A reader would magnify its rounding or its underflow, as a divisor's, or that of an argument of Log or Sin.
  bool is_sensitive = false;
  /// It comes from a GEMM whose operands are sensitive too.
  bool needs_wide_gemm = false;
};

PerValue<Fragility> find_fragility(const Graph& graph);

}  // namespace camshaft::core::passes
