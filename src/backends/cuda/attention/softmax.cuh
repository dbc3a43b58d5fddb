// The running softmax of attention on tensor cores. attention/attention.cpp defines the constants and `Parameters`.
//
// Each of a block's kQueryWarps x kKeyWarps warps has kTiles x 16 queries, and kKeys of each step's keys.
#pragma once
#include "attention/score.cuh"
#include "primitives/warp_mma.cuh"

constexpr int kThreads = 32 * kQueryWarps * kKeyWarps;
constexpr int kWarpQueries = 16 * kTiles, kBlockQueries = kQueryWarps * kWarpQueries, kStepKeys = kKeyWarps * kKeys;
constexpr int kDepthTiles = tiles_of(kDepth, 16), kValueTiles = tiles_of(kValueDepth, 16);
/// Without a bias, a positive scale joins the exponent's own. With one, scores may be too large to multiply.
constexpr bool kScalesLate = !kHasBias && kScale > 0;

/// Rows of shared memory that are an odd number of 16-byte pieces apart, so that eight of them cover all banks.
template <int kRows, int kDepthInTiles>
struct PaddedRows {
  static constexpr int kPitch = kDepthInTiles * 32 + 16, kBytes = kRows * kPitch;
  static DEVICE u32 offset(u32 row, u32 piece) { return row * kPitch + piece * 16; }
};
/// Results leave by the same rows.
using QueryRows = PaddedRows<kBlockQueries, (kDepthTiles > kValueTiles ? kDepthTiles : kValueTiles)>;

/// A warp's sums so far. Index `half` picks this lane's row within a tile.
struct Running {
  f32 out[kTiles][2 * kValueTiles][4];
  f32 largest[kTiles][2], total[kTiles][2];
};

using Scores = f32[kTiles][kKeys / 8][4];
using Biases = Vec<decltype(Parameters::bias)::Type, 2>[kTiles][kKeys / 8][2];

/// The factor that takes weights relative to `from` to weights relative to `to`.
DEVICE f32 rebase(f32 from, f32 to) { return fast_exp2(kScalesLate ? from - to : (from - to) * kLog2E); }
/// With `kScalesLate`, the score is still to be multiplied by `scale`.
DEVICE f32 weight_of(f32 score, f32 scale, f32 base) {
  return kScalesLate ? fast_exp2(fmaf(score, scale, -base)) : rebase(score, base);
}
DEVICE f32 base_for(f32 largest) { return largest == lowest<f32>() ? 0.f : largest; }
/// How many keys `query` sees. It may be negative.
DEVICE int keys_seen(const Parameters& p, int query) {
  return kCausal ? min(p.keys, query + p.keys - p.queries + 1) : p.keys;
}

DEVICE void load_biases(Biases& biases, const Parameters& p, At first) {
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int query = min(first.i2 + t * 16 + half * 8, p.queries - 1);
      UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        const int key = first.i3 + j * 8;
        const bool whole = p.keys % kKeys == 0;
        auto& pair = biases[t][j][half];
        pair = {};
        if constexpr (decltype(p.bias)::kWidth > 1) {
          if (whole || key < p.keys) pair = load<2>(p.bias, {first.i0, first.i1, query, key});
        } else {
          UNROLL
          for (int i = 0; i < 2; ++i) {
            if (whole || key + i < p.keys) pair.at[i] = *element(p.bias, {first.i0, first.i1, query, key + i});
          }
        }
      }
    }
  }
}

/// `query` and `key` are this lane's first. With `kEdge`, some scores are masked.
template <bool kEdge>
DEVICE void bias_and_mask(Scores& scores, const Parameters& p, const Biases& biases, int query, int key) {
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int j = 0; j < kKeys / 8; ++j) {
      UNROLL
      for (int i = 0; i < 4; ++i) {
        f32& score = scores[t][j][i];
        if (!kScalesLate) score = biased_score(score, kHasBias ? widen(biases[t][j][i / 2].at[i % 2]) : 0.f);
        if (kEdge && key + j * 8 + i % 2 >= keys_seen(p, query + t * 16 + i / 2 * 8)) score = lowest<f32>();
      }
    }
  }
}

/// A huge score's exact product with the scale lies so far below the rounded base that its weight would vanish. So
/// where a warp meets one, this scales all scores now, rounded as the base is. It gives what is left to scale by.
DEVICE f32 scale_if_huge(Scores& scores, const f32 (&largest)[kTiles][2]) {
  constexpr f32 kLogScale = kScale * kLog2E, kHuge = 0x1p22f;
  f32 magnitude = 0;
  UNROLL
  for (const auto& pair : largest) magnitude = fmaxf(magnitude, fmaxf(fabsf(pair[0]), fabsf(pair[1])));
  if (!__any_sync(~0u, magnitude > kHuge)) return kLogScale;
  UNROLL
  for (auto& tile : scores) {
    UNROLL
    for (int i = 0; i < kKeys / 2; ++i) tile[i / 4][i % 4] = __fmul_ru(tile[i / 4][i % 4], kLogScale);
  }
  return 1.f;
}

/// Turns scores into weights, and rescales the sums so far to match. Only the first `live` keys matter.
DEVICE void update_softmax(Running& sums, Scores& scores, int live) {
  f32 row_largest[kTiles][2];
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 largest = lowest<f32>();
      UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        largest = fmaxf(largest, fmaxf(scores[t][j][2 * half], scores[t][j][2 * half + 1]));
      }
      largest = across_lanes<4>(largest, Largest());
      if (kScalesLate) largest = __fmul_ru(largest, kScale * kLog2E);
      row_largest[t][half] = fmaxf(sums.largest[t][half], largest);
    }
  }
  const f32 scale = kScalesLate ? scale_if_huge(scores, row_largest) : 1.f;
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const f32 largest = row_largest[t][half];
      const f32 base = base_for(largest);
      const f32 shrink = rebase(sums.largest[t][half], base);
      f32 total = sums.total[t][half] * shrink;
      UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        if (j > 1 && j / 2 * 16 >= live) break;
        UNROLL
        for (int i = 2 * half; i < 2 * half + 2; ++i) {
          const f32 weight = weight_of(scores[t][j][i], scale, base);
          scores[t][j][i] = weight;
          // The product takes rounded weights. Over few keys that does not average out, so the total takes them too.
          total += kFewKeys ? widen(narrow<T>(weight)) : weight;
        }
      }
      sums.largest[t][half] = largest;
      sums.total[t][half] = total;
      UNROLL
      for (auto& out : sums.out[t]) {
        out[2 * half] *= shrink;
        out[2 * half + 1] *= shrink;
      }
    }
  }
}

/// The outer level of `Running`, for so many keys that the tensor cores' sums would drift. See primitives/sums.cuh.
struct SpilledRunning {
  /// Steps between spills.
  static constexpr int kPeriod = 4096 / kKeys;
  static constexpr int kTileSums = 2 * kValueTiles * 4;

  SpilledSums<f32, kTiles * kTileSums> out;
  SpilledSums<f32, kTiles * 2> total;
  f32 largest[kTiles * 2];  ///< What the spilled weights are relative to.

  DEVICE void spill(Running& sums, bool is_first) {
    ROLLED for (int row = 0; is_first && row < kTiles * 2; ++row) largest[row] = lowest<f32>();
    f32 shrink[kTiles * 2];
    catch_up(shrink, sums);
    out.spill(sums.out[0][0], is_first, [&](int i) { return shrink[i / kTileSums * 2 + i / 2 % 2]; });
    total.spill(sums.total[0], is_first, [&](int row) { return shrink[row]; });
  }

  DEVICE void restore(Running& sums) {
    f32 shrink[kTiles * 2];
    catch_up(shrink, sums);
    out.restore(sums.out[0][0], [&](int i) { return shrink[i / kTileSums * 2 + i / 2 % 2]; });
    total.restore(sums.total[0], [&](int row) { return shrink[row]; });
  }

 private:
  DEVICE void catch_up(f32 (&shrink)[kTiles * 2], const Running& sums) {
    UNROLL
    for (int row = 0; row < kTiles * 2; ++row) {
      shrink[row] = rebase(largest[row], base_for(sums.largest[row / 2][row % 2]));
      largest[row] = sums.largest[row / 2][row % 2];
    }
  }
};

/// The weights of keys `16 * j` on, as a left operand.
DEVICE void pack_weights(u32 (&a)[4], const f32 (&weights)[kKeys / 8][4], int j) {
  UNROLL
  for (int i = 0; i < 4; ++i)
    a[i] = narrow_pair<T>(weights[2 * j + i / 2][i % 2 * 2], weights[2 * j + i / 2][i % 2 * 2 + 1]);
}
