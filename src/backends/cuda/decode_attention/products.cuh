// A warp's two products with a chunk of 16 keys, and the running softmax between them.
//
// With or without tensor cores, lane l has row l / 4, and if there are more than 8, row l / 4 + 8 as its second half.
// Of every 8 keys or channels it has 2 * (l % 4) and the next.
#pragma once
#include "decode_attention/parts.cuh"
#include "primitives/warp_mma.cuh"

constexpr int kHalves = tiles_of(kRows, 8), kDepthTiles = tiles_of(kDepth, 16), kValueTiles = tiles_of(kValueDepth, 16);
/// An odd number of 16-byte pieces, so that 8 rows cover all banks.
constexpr int kKeyPitch = kDepthTiles * 16 * sizeof(T) + 16, kValuePitch = kValueTiles * 16 * sizeof(T) + 16;

/// By [key / 8][half * 2 + key % 2].
using Scores = f32[2][4];

template <class Element>
DEVICE void multiply_keys(Scores& scores, const char* queries, const char* keys) {
  const int lane = threadIdx.x % 32;
  if constexpr (kUsesMma) {
    UNROLL
    for (int d = 0; d < kDepthTiles; ++d) {
      u32 a[4], b[4];
      load_matrices(a, shared_address(queries) + lane % kRows * kKeyPitch + lane / 16 * 16 + d * 32);
      load_matrices(b, shared_address(keys) + right_offset(kKeyPitch) + d * 32);
      warp_mma<Element>(scores[0], a, b[0], b[1]);
      warp_mma<Element>(scores[1], a, b[2], b[3]);
    }
  } else {
#pragma unroll 4
    for (int d = 0; d < kDepth; d += 4) {
      const auto query = load_vector<4>((const Element*)(queries + lane / 4 % kRows * kKeyPitch) + d);
      UNROLL
      for (int j = 0; j < 4; ++j) {
        const auto key = load_vector<4>((const Element*)(keys + (j / 2 * 8 + lane % 4 * 2 + j % 2) * kKeyPitch) + d);
        UNROLL
        for (int i = 0; i < 4; ++i)
          scores[j / 2][j % 2] = fmaf(widen(query.at[i]), widen(key.at[i]), scores[j / 2][j % 2]);
      }
    }
  }
}

class Running {
 public:
  DEVICE Running() {
    UNROLL
    for (f32& largest : largest_) largest = lowest<f32>();
  }

  /// The scores become weights.
  template <class Element>
  DEVICE void add(Scores& scores, const char* values) {
    f32 kept[kHalves];
    UNROLL
    for (int half = 0; half < kHalves; ++half) kept[half] = weigh(scores, half);
    const int lane = threadIdx.x % 32;
    if constexpr (kUsesMma) {
      u32 a[4] = {};
      UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i % 2 < kHalves) a[i] = narrow_pair<Element>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
      }
      UNROLL
      for (int d = 0; d < kValueTiles; ++d) {
        u32 b[4];
        load_matrices_transposed(b, shared_address(values) + left_offset(kValuePitch) + d * 32);
        UNROLL
        for (int j = 0; j < 2; ++j) {
          // The long sum stays out of the tensor cores, which truncate.
          f32 part[4] = {};
          warp_mma<Element>(part, a, b[2 * j], b[2 * j + 1]);
          UNROLL
          for (int i = 0; i < 2 * kHalves; ++i) sums_[2 * d + j][i] = fmaf(sums_[2 * d + j][i], kept[i / 2], part[i]);
        }
      }
    } else {
      f32 weights[16];
      UNROLL
      for (int key = 0; key < 16; ++key) weights[key] = __shfl_sync(~0u, scores[key / 8][key % 2], key % 8 / 2, 4);
      UNROLL
      for (int d = 0; d < kValueDepth / 8; ++d) {
        f32 part[2] = {};
        UNROLL
        for (int key = 0; key < 16; ++key) {
          const auto value = load_vector<2>((const Element*)(values + key * kValuePitch) + d * 8 + lane % 4 * 2);
          UNROLL
          for (int i = 0; i < 2; ++i) part[i] = fmaf(weights[key], widen(value.at[i]), part[i]);
        }
        UNROLL
        for (int i = 0; i < 2; ++i) sums_[d][i] = fmaf(sums_[d][i], kept[0], part[i]);
      }
    }
  }

  /// As a row of kValueDepth sums, the largest score and the total weight, for each of the kRows.
  static constexpr int kSavedPitch = kValueDepth + 2;
  DEVICE void save(f32* to) const {
    const int lane = threadIdx.x % 32;
    UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const f32 total = across_lanes<4>(total_[half], Sum());
      if (lane / 4 >= kRows) continue;
      f32* const row = to + (lane / 4 + half * 8) * kSavedPitch;
      UNROLL
      for (int d = 0; d < kValueDepth / 8; ++d)
        store_vector(row + d * 8 + lane % 4 * 2, Vec<f32, 2>{sums_[d][2 * half], sums_[d][2 * half + 1]});
      if (lane % 4 == 0) store_vector(row + kValueDepth, Vec<f32, 2>{largest_[half], total});
    }
  }
  static DEVICE Part saved(const f32* from, int item) {
    const f32* const row = from + item / kRowItems * kSavedPitch;
    const auto weights = load_vector<2>(row + kValueDepth), sums = load_vector<2>(row + item % kRowItems * 2);
    return {weights.at[0], weights.at[1], {sums.at[0], sums.at[1]}};
  }

 private:
  /// Returns the factor for the sums so far.
  DEVICE f32 weigh(Scores& scores, int half) {
    const auto score = [&](int i) -> f32& { return scores[i / 2][2 * half + i % 2]; };
    const f32 mine = fmaxf(fmaxf(score(0), score(1)), fmaxf(score(2), score(3)));
    const f32 largest = fmaxf(largest_[half], across_lanes<4>(mine, Largest()));
    const f32 kept = fast_exp(largest_[half] - base_for(largest));
    UNROLL
    for (int i = 0; i < 4; ++i) score(i) = fast_exp(score(i) - base_for(largest));
    total_[half] = fmaf(total_[half], kept, (score(0) + score(1)) + (score(2) + score(3)));
    largest_[half] = largest;
    return kept;
  }

  f32 largest_[kHalves], total_[kHalves] = {};
  f32 sums_[2 * kValueTiles][2 * kHalves] = {};
};
