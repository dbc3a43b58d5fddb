// How the Hopper attention kernels store their results, straight from registers.
#pragma once
#include "attention/softmax.cuh"
#include "primitives/wgmma_ptx.cuh"

/// Four lanes each have a word of four pieces, and end with one whole piece each.
DEVICE void transpose_in_quad(u32 (&words)[4]) {
  UNROLL
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = lane_index() & bit;
    UNROLL
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const u32 received = __shfl_xor_sync(~0u, is_upper ? words[low] : words[low + bit], bit);
      words[low] = is_upper ? received : words[low];
      words[low + bit] = is_upper ? words[low + bit] : received;
    }
  }
}

/// What it takes to store a work item's results once the next has begun.
struct Destination {
  At first;
  int rows;
  f32 totals[2];

  DEVICE void store(const Parameters& p, const Sums& sums) const {
    constexpr int kPieces = tiles_of(kValueColumns, 32);
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowDivisor divisor(across_lanes<4>(totals[half], Sum()), p.keys);
      u32 pieces[kPieces][4] = {};
      UNROLL
      for (int j = 0; j < kValueColumns / 8; ++j) {
        const f32* const pair = sums + 4 * j + 2 * half;
        const u32 word = narrow_pair<Result>(pair[0] * divisor.inverse, pair[1] * divisor.inverse);
        pieces[j / 4][j % 4] = divisor.is_zeroed ? 0 : word;
      }
      UNROLL
      for (auto& piece : pieces) transpose_in_quad(piece);
      if (half * 8 >= rows) continue;
      UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const int column = i * 32 + lane_index() % 4 * 8;
        const bool exists = (i * 32 + 32 <= kValueColumns || column < kValueColumns) &&
                            (kValueDepth % kValueColumns == 0 || first.i3 + column < kValueDepth);
        const At at = {first.i0, first.i1, first.i2 + half * 8, first.i3 + column};
        if (exists) store_with_tail(p, at, as<Vec<Result, 8>>(pieces[i]));
      }
    }
  }
};
