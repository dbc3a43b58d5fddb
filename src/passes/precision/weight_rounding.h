#pragma once

#include <optional>

#include "ops/quantized_matmul.h"

namespace camshaft::core::passes {

/// The constant inputs of a `QuantizedMatMul` that has no zero points.
struct PackedWeights {
  Tensor packed, scales;
};

/// Rounds float weights [N, K] in groups, each with the scale that leaves it the least squared error. The last group is
/// padded with zeros. `importance`, unless empty, weighs the errors in each of the K columns.
/// Nothing if a weight is not finite.
std::optional<PackedWeights> round_weights(const Tensor& weights, const ops::QuantizedMatMul& format,
                                           std::span<const float> importance = {});

}  // namespace camshaft::core::passes
