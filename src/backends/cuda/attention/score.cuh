// Scores and results, as `ops::Attention` defines them. attention/attention.cpp defines the constants.
#pragma once
#include "operands/four_axes.cuh"

/// A bias at or below the mask level replaces the score, so that a masked key has no effect whatever it holds.
DEVICE f32 biased_score(f32 product, f32 bias) {
  if (!kHasBias) return product * kScale;
  if (kHasMaskLevel && bias <= as<f32>(int{kMaskLevelBits})) return bias;
  return fmaf(product, kScale, bias);
}

/// Turns a row's weighted sums into its results, given the total of its weights.
struct RowDivisor {
  f32 inverse;
  bool is_zeroed;

  DEVICE RowDivisor(f32 total, int keys) {
    inverse = total == 0.f && (kZeroMaskedRows || keys == 0) ? 0.f : fast_reciprocal(total);
    is_zeroed = kZeroNanRows && total != total;
  }
  DEVICE f32 operator()(f32 sum) const { return is_zeroed ? 0.f : sum * inverse; }
};
