#pragma once

#include "backends/cuda/codegen/step.h"

namespace camshaft::core::cuda {

/// A pointwise layer, in vectors as wide as its operands allow.
Step pointwise_step(const Problem& layer);
/// Copies one of the layer's inputs to its first output.
Step copy_step(const Problem& problem, size_t input);

}  // namespace camshaft::core::cuda
