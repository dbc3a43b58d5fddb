#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// (logits, temperature, top_k, top_p, seed, counter) draws one position for each row of the logits, which are [R, V]
/// in FP32, FP16 or BF16. The others are [R] or [1]. The temperature and `top_p` are FP32, and the rest int32 or int64.
/// The result is [R], of the counter's type.
///
/// Where the temperature is not positive, or the largest logit is not finite, it gives what `ArgReduce` does. Otherwise
/// a position's weight is exp((logit - largest) / temperature), and these are left out, in turn:
///  - with a positive `top_k`, the logits below the k-th largest;
///  - with `top_p` below 1, a logit whose superiors have at least that share of the remaining weight.
/// The largest logit always remains. The winner has the greatest weight / -log(uniform), which picks each with a
/// probability in proportion to its weight. Unlike a walk along the cumulative weights, that seldom changes when the
/// logits are rounded differently, so back ends agree.
struct Sample {
  CAMSHAFT_OP("sample");
  enum Input : uint8_t { kLogits, kTemperature, kTopK, kTopP, kSeed, kCounter };

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The uniform numbers of one draw. backends/cuda/sample/sample.cuh makes the same ones.
class SampleNoise {
 public:
  SampleNoise(int64_t seed, int64_t row, int64_t counter) : key_(mixed(mixed(mixed(seed) + row) + counter)) {}

  /// Strictly between 0 and 1.
  float uniform(int64_t position) const { return (static_cast<float>(mixed(key_ + position) >> 41) + 0.5F) * 0x1p-23F; }

 private:
  /// SplitMix64's output for step `x`.
  static uint64_t mixed(uint64_t x) {
    x = (x + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t key_;
};

}  // namespace camshaft::core::ops
