#pragma once

#include "backends/cuda/generic/general.h"

namespace camshaft::core::cuda {

/// Elementwise maths over operands as large as `problem`'s, in vectors as wide as they allow.
KernelSpec pointwise_spec(const Problem& problem, const Epilogue& maths);
/// Copies one of the layer's inputs to its first output.
KernelSpec copy_spec(const Problem& problem, size_t input);

}  // namespace camshaft::core::cuda
