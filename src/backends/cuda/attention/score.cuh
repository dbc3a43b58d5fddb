// Scores and results, as `ops::Attention` defines them. attention/attention_desc.cpp defines the constants.
#pragma once
#include "operands/four_axes.cuh"

DEVICE f32 scaled_product(f32 product) {
  if (kSoftcap == 0) return product * kScale;
  // The approximate tanh instruction would lose too much, since the cap magnifies its error.
  constexpr f32 kCap = kSoftcap > 0 ? kSoftcap : 1;
  if (is_same<T, f32>) return kCap * tanhf(product * (kScale / kCap));
  return fmaf(fast_reciprocal(fast_exp2(product * (2 * kLog2E * kScale / kCap)) + 1), -2 * kCap, kCap);
}

/// A bias at or below the mask level replaces the score, so that a masked key has no effect whatever it holds.
DEVICE f32 biased_score(f32 product, f32 bias) {
  if (kHasMaskLevel && bias <= as<f32>(int{kMaskLevelBits})) return bias;
  return kSoftcap == 0 ? fmaf(product, kScale, bias) : scaled_product(product) + bias;
}

/// Turns a row's weighted sums into its results, given the total of its weights.
struct RowDivisor {
  f32 inverse;
  bool is_zeroed;

  DEVICE RowDivisor(f32 total, int keys) {
    inverse = fast_reciprocal(total);
    is_zeroed = (total == 0.f && (kZeroMaskedRows || keys == 0)) || (kZeroNanRows && total != total);
  }
  DEVICE f32 operator()(f32 sum) const { return is_zeroed ? 0.f : sum * inverse; }
};
