#pragma once

#include <optional>

#include "ops/quantized_matmul.h"
#include "passes/quantization/numerics/moments.h"

namespace camshaft::core::passes {

/// The constant inputs of a `QuantizedMatMul` that has no zero points.
struct PackedWeights {
  Tensor packed, scales;
};

/// Rounds float weights [N, K] in groups, each with the scale that leaves it the least squared error. The last group is
/// padded with zeros. With the `moments` of what they multiply, it is the product's error that is kept least.
/// Failing those, `importance` weighs the errors in each of the K columns. Failing that too, large weights count for
/// more. Nothing if a weight is not finite.
std::optional<PackedWeights> round_weights(const Tensor& weights, const ops::QuantizedMatMul& format,
                                           const InputMoments* moments = nullptr,
                                           std::span<const float> importance = {});

}  // namespace camshaft::core::passes
