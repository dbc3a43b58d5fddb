// The GEMM and Winograd kernels that other tactics build on.
#pragma once

#include "backends/cpu/family.h"

namespace camshaft::core::cpu {

struct GemmKnobs {
  int32_t vectors, row_block, k_block, in_registers;
  /// The most columns whose sums are in flight at once, so that they stay in the cache until the epilogue.
  int32_t column_block = 384;

  static GemmKnobs of(const Tactic& tactic) {
    return {tactic.knobs[0], tactic.knobs[1], tactic.knobs[2], tactic.knobs[3], tactic.knobs[4]};
  }
  decltype(Tactic::knobs) list() const { return {vectors, row_block, k_block, in_registers, column_block}; }
};

/// The kernel for a MatMul or convolution of 4-byte words, on which `loops` use a dot-product instruction.
std::unique_ptr<Kernel> make_dot_gemm(const Machine& machine, const KernelRequest& request, const TileLoops& loops);

/// Winograd's tactics for a convolution, if its input had `channels` elements in each pixel.
Offers winograd_offers(const Machine& machine, const Problem& problem, const Dim& channels, Symbols symbols);
/// The kernel for one of those, on an int32 convolution whose elements are pairs of int16.
std::unique_ptr<Kernel> make_pair_winograd(const Machine& machine, const KernelRequest& request);

}  // namespace camshaft::core::cpu
