#pragma once

#include <optional>

#include "passes/quantization/numerics/moments.h"
#include "passes/quantization/numerics/steps.h"

namespace camshaft::core::passes {

/// The FP32 weights of a MatMul, [K, N], or of a convolution, [N, taps..., channels / groups].
struct ProductWeights {
  Tensor tensor;
  bool is_conv = false;
  int64_t groups = 1;

  int64_t columns() const { return is_conv ? tensor.shape().front() : tensor.shape().back(); }
  int64_t depth() const { return tensor.size() / columns(); }
  int64_t group_channels() const { return is_conv ? tensor.shape().back() : depth(); }
  /// The input's channel that a weight multiplies.
  int64_t channel(int64_t row, int64_t column) const {
    return column / (columns() / groups) * group_channels() + row % group_channels();
  }
};

/// A product's result is its sums of steps times `scales`, plus `shifts`, by output channel.
struct QuantizedWeights {
  /// In the weights' own layout.
  Tensor steps;
  std::vector<double> scales;
  /// They take off the input's zero points, and what rounding adds on average. Empty if there is neither.
  std::vector<double> shifts = {};
};

/// Rounds to the nearest step unless there are `moments`. Nothing if a weight is not finite.
std::optional<QuantizedWeights> quantize_weights(const ProductWeights& weights, const InputSteps& input,
                                                 const InputMoments* moments);

}  // namespace camshaft::core::passes
