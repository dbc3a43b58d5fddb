// Attention's two products on the warp-wide tensor-core instructions.
#pragma once
#include "attention/softmax.cuh"

/// The warps that must take each branch together.
constexpr int kTeamWarps = 1;

using KeyRows = PaddedRows<kStepKeys, kDepthTiles>;
using ValueRows = PaddedRows<kStepKeys, kValueTiles>;

/// Follows the wait for a stage's copies.
DEVICE void publish_copies() {}

/// Only the first `live` keys matter, here and in `add_values`.
DEVICE void multiply_keys(Scores& scores, u32 queries, u32 keys, int live) {
  UNROLL
  for (int d = 0; d < kDepthTiles; ++d) {
    u32 a[kTiles][4];
    UNROLL
    for (int t = 0; t < kTiles; ++t) load_matrices(a[t], queries + t * 16 * QueryRows::kPitch + d * 32);
    UNROLL
    for (int j = 0; j < kKeys / 16; ++j) {
      if (j > 0 && j * 16 >= live) break;
      u32 b[4];
      load_matrices(b, keys + KeyRows::offset(j * 16, 2 * d) + right_offset(KeyRows::kPitch));
      UNROLL
      for (int t = 0; t < kTiles; ++t) {
        warp_mma<T>(scores[t][2 * j], a[t], b[0], b[1]);
        warp_mma<T>(scores[t][2 * j + 1], a[t], b[2], b[3]);
      }
    }
  }
}

DEVICE void add_values(Running& sums, const Scores& weights, u32 values, int live) {
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j) {
    if (j > 0 && j * 16 >= live) break;
    u32 a[kTiles][4];
    UNROLL
    for (int t = 0; t < kTiles; ++t) pack_weights(a[t], weights[t], j);
    UNROLL
    for (int d = 0; d < kValueTiles; ++d) {
      u32 b[4];
      load_matrices_transposed(b, values + ValueRows::offset(j * 16, 2 * d) + left_offset(ValueRows::kPitch));
      UNROLL
      for (int t = 0; t < kTiles; ++t) {
        warp_mma<T>(sums.out[t][2 * d], a[t], b[0], b[1]);
        warp_mma<T>(sums.out[t][2 * d + 1], a[t], b[2], b[3]);
      }
    }
  }
}

#include "attention/tiles.cuh"
