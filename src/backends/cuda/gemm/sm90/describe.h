// Which layers and chains the wgmma kernels take.
#pragma once

#include "backends/cuda/gemm/gemm_desc.h"

namespace camshaft::core::cuda::wgmma {

/// `gemm` in the form that the wgmma kernels take, or nothing. A 1-D convolution becomes 2-D, and a 2-D one a plain
/// GEMM if it has one tap and no padding.
std::optional<GemmDesc> adapted(std::optional<GemmDesc> gemm);

/// Describes a layer, or the first `links` layers of a chain. A chain may have, in this order: a cast of the input, a
/// sum of two GEMMs or an 8-bit shortcut, and a back-to-back GEMM. With `takes_prologue`, image preprocessing may
/// replace the cast.
std::optional<GemmDesc> describe(const Problem& problem, size_t links, bool takes_prologue = false);

/// Describes a chain's last two links, from `first` on, if they are a gate and the product whose epilogue reads it.
std::optional<GemmDesc> describe_gated(const Problem& chain, size_t first = 0);

}  // namespace camshaft::core::cuda::wgmma
