// A warp's share of a recurrent step's product: kWarpTiles tiles of 16 rows of weights, by kColumns hidden states.
//
// In one turn, each lane has 16 bytes of K, the same for both operands, and four neighbouring lanes have 64. Lane l has
// them for rows l / 4 and l / 4 + 8 of each tile of weights, and for column l / 4 of each tile of 8 states. That is not
// the order of K that `mma.sync` documents, but any order gives the same sum, and this one needs no shared memory.
#pragma once
#include "primitives/warp_mma.cuh"

using Quad = Vec<u32, 4>;
constexpr int kPieceSize = 16 / sizeof(Element);
constexpr int kThreads = 32 * kSplitWarps * kRowWarps;
constexpr int kColumnTiles = tiles_of(kColumns, 8);

/// Stores a tile of results, laid out as `mma.sync` leaves them, as [column][row].
DEVICE void store_tile(const f32 (&results)[4], f32* to, int first_column, int pitch) {
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const int column = first_column + threadIdx.x % 4 * 2 + i % 2;
    if (column < kColumns) to[column * pitch + threadIdx.x % 32 / 4 + i / 2 * 8] = results[i];
  }
}

/// For 16-bit floats.
template <class Type>
struct TensorCoreSums {
  f32 tiles[kWarpTiles][kColumnTiles][4] = {};

  DEVICE void add(const Quad (&weights)[kWarpTiles][2], const Quad (&states)[kColumnTiles]) {
    UNROLL
    for (int word = 0; word < 4; word += 2) {
      UNROLL
      for (int i = 0; i < kWarpTiles; ++i) {
        const u32 *const upper = weights[i][0].at + word, *const lower = weights[i][1].at + word;
        const u32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
        UNROLL
        for (int j = 0; j < kColumnTiles; ++j)
          warp_mma<Type>(tiles[i][j], a, states[j].at[word], states[j].at[word + 1]);
      }
    }
  }

  DEVICE void store(f32* to, int pitch) const {
    UNROLL
    for (int i = 0; i < kWarpTiles * kColumnTiles; ++i)
      store_tile(tiles[i / kColumnTiles][i % kColumnTiles], to + i / kColumnTiles * 16, i % kColumnTiles * 8, pitch);
  }
};

/// For FP32, with at most 8 columns. Splitting the weights for tensor cores in every step would cost as much as this.
struct PlainSums {
  /// Over this lane's part of K.
  f32 rows[2 * kWarpTiles][8] = {};

  DEVICE void add(const Quad (&weights)[kWarpTiles][2], const Quad (&states)[kColumnTiles]) {
    UNROLL
    for (int i = 0; i < 4 * kColumns; ++i) {
      const int column = i % kColumns, word = i / kColumns;
      const f32 state = as<f32>(__shfl_sync(~0u, states[0].at[word], column * 4 + threadIdx.x % 4));
      UNROLL
      for (int row = 0; row < 2 * kWarpTiles; ++row)
        rows[row][column] = fmaf(as<f32>(weights[row / 2][row % 2].at[word]), state, rows[row][column]);
    }
  }

  /// Adds the sums of the lane `kDistance` away. Of the first `4 * kDistance` columns, each lane keeps half.
  template <int kDistance>
  static DEVICE void fold(f32 (&sums)[8]) {
    constexpr int kKept = 2 * kDistance;
    // With so few columns, the lanes that would keep the upper half have nothing to store.
    const bool keeps_upper = kColumns > kKept && (threadIdx.x & kDistance) != 0;
    UNROLL
    for (int i = 0; i < kKept && i < kColumns; ++i) {
      const f32 sent = kColumns > kKept && !keeps_upper ? sums[i + kKept] : sums[i];
      sums[i] = (keeps_upper ? sums[i + kKept] : sums[i]) + __shfl_xor_sync(~0u, sent, kDistance);
    }
  }

  DEVICE void store(f32* to, int pitch) {
    UNROLL
    for (auto& row : rows) {
      fold<2>(row);
      fold<1>(row);
    }
    UNROLL
    for (int i = 0; i < kWarpTiles; ++i)
      store_tile({rows[2 * i][0], rows[2 * i][1], rows[2 * i + 1][0], rows[2 * i + 1][1]}, to + i * 16, 0, pitch);
  }
};

using Sums = Choose<sizeof(Element) == 2, TensorCoreSums<Element>, PlainSums>;
