#pragma once

#include "backends/cpu/implementation.h"

namespace camshaft::core::cpu {

struct GemmKnobs {
  int32_t vectors, row_block, depth_block, in_registers;

  static GemmKnobs of(const Tactic& tactic) {
    return {tactic.knobs[0], tactic.knobs[1], tactic.knobs[2], tactic.knobs[3]};
  }
};

/// The kernel for an int32 matrix product or convolution whose elements `loops` multiply in their own way.
std::unique_ptr<Kernel> make_word_gemm(const Machine& machine, const KernelRequest& request, const TileLoops& loops);

}  // namespace camshaft::core::cpu
