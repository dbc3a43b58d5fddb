// A configured GEMM as kernel specs.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"
#include "backends/cuda/gemm/sm90/config.h"

namespace camshaft::core::cuda::wgmma {

/// For a GEMM that is one of several launches in a tactic.
struct Placement {
  /// Where its own part of the workspace starts. It is a multiple of 1024.
  Dim workspace_start = 0;
  /// Whether it starts with its last rows. By default, every other layer does.
  std::optional<bool> is_reversed = {};
};

/// The launches: a copy of each operand that TMA cannot read, and last the GEMM. If that has a role in a fused norm,
/// the caller adds its argument `norm`.
KernelSpecs gemm_specs(GemmConfig config, const Placement& placement = {});
/// The same for a GEMM that hands its sums over, or shows its chunks, to the skeleton of `taker`, which becomes the
/// last launch.
KernelSpecs gemm_specs(GemmConfig config, const Placement& placement, KernelSpec taker);

}  // namespace camshaft::core::cuda::wgmma
