#pragma once

#include "backends/cuda/tactics/program.h"

namespace camshaft::core::cuda {

/// Copies one of the layer's inputs to its first output.
Step copy_step(const Problem& problem, size_t input);

}  // namespace camshaft::core::cuda
