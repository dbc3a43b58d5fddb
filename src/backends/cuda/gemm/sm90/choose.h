// Which tilings of a GEMM are worth timing.
#pragma once

#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/config.h"

namespace camshaft::core::cuda::wgmma {

/// The cheapest few by the cost model, and the cheapest of each kind, in order of cost.
std::vector<Tactic> choose_tactics(const GemmDesc& gemm, Symbols symbols, const Target& target);

double estimated_microseconds(const GemmConfig& config, Symbols symbols, const Target& target);

}  // namespace camshaft::core::cuda::wgmma
