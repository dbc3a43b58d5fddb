// Which layers and chains the wgmma kernels take.
#pragma once

#include "backends/cuda/gemm/gemm_desc.h"

namespace camshaft::core::cuda::wgmma {

/// `gemm` if wgmma takes it, with a window over two axes, or with none if it has one tap and no padding.
std::optional<GemmDesc> adapted(std::optional<GemmDesc> gemm);

/// A layer, or the first `links` layers of a chain: a cast and its reader, a sum of two products, a product that reads
/// the one before it, or these in that order. With `takes_prologue`, preprocessing may stand in the cast's place.
std::optional<GemmDesc> describe(const Problem& problem, size_t links, bool takes_prologue = false);

}  // namespace camshaft::core::cuda::wgmma
