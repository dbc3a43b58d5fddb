// Convolutions over three axes, which TMA's im2col mode reads from a tensor of five.
#pragma once

#include "backends/cuda/gemm/gemm_desc.h"
#include "backends/cuda/target.h"

namespace camshaft::core::cuda::wgmma {

/// Whether the op is such a convolution, and the kernel does better on it than on its frames stacked as channels.
bool keeps_volume(const Op& op, std::span<const Type> inputs, const Target& target);

/// Gives the weights two tap axes, with the frames' taps among those that go down. The output's frames become more
/// images if strides allow. Nothing if the kernel cannot take it.
std::optional<GemmDesc> adapted_volume(GemmDesc gemm);

}  // namespace camshaft::core::cuda::wgmma
