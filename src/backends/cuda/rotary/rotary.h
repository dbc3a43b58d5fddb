// A layer of `ops::Rotary`, for the families that take it into a chain. `operands` are the layer's.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"

namespace camshaft::core::cuda {

/// Adds the members `rotation`, `epilogue` and `out`.
void add_rotation(KernelSpec& spec, const Problem& layer, const std::vector<Bound>& operands);
/// The layer's own kernel. A thread takes `repeats` heads, which have the same tables.
KernelSpec rotary_spec(const Problem& layer, const std::vector<Bound>& operands, int repeats);

}  // namespace camshaft::core::cuda
