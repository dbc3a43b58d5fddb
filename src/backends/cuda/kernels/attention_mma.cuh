// Attention on tensor cores, with a running softmax over steps of keys.
//
// A block takes some queries of one head. Each of its kQueryWarps x kKeyWarps warps has kTiles x 16 queries, and kKeys
// of each step's keys. Several key warps shorten the critical path of a small problem, and merge their sums at the end.
// tactics/attention.cpp defines the constants and `Parameters`.
#pragma once
#include "warp_mma.cuh"

constexpr int kThreads = 32 * kQueryWarps * kKeyWarps;
constexpr int kWarpQueries = 16 * kTiles, kBlockQueries = kQueryWarps * kWarpQueries, kStepKeys = kKeyWarps * kKeys;
constexpr int kDepthTiles = tiles_of(kDepth, 16), kValueTiles = tiles_of(kValueDepth, 16);
// Rows are an odd number of 16-byte pieces apart, so that eight of them cover all banks.
constexpr int kKeyPitch = kDepthTiles * 32 + 16, kValuePitch = kValueTiles * 32 + 16;
constexpr int kQueryPitch = kKeyPitch > kValuePitch ? kKeyPitch : kValuePitch;  // Results leave by the same rows.
constexpr int kStageBytes = kStepKeys * (kKeyPitch + kValuePitch);
/// Without a bias, a positive scale can wait until the exponent.
constexpr bool kScalesLate = !kHasBias && kScale > 0;
constexpr f32 kToExponent = kScalesLate ? kScale * kLog2E : kLog2E;

/// Where a block works.
struct Place {
  int batch, head, first_query;
};

/// A warp's sums so far. Index `half` picks this lane's row within a tile.
struct Running {
  f32 out[kTiles][2 * kValueTiles][4];
  f32 largest[kTiles][2], total[kTiles][2];
};

using Scores = f32[kTiles][kKeys / 8][4];
using Biases = Vec<decltype(Parameters::bias)::Type, 2>[kTiles][kKeys / 8][2];

/// Subtracting first keeps huge finite scores from overflowing.
DEVICE f32 weight_of(f32 score, f32 base) { return fast_exp2((score - base) * kToExponent); }
DEVICE f32 base_for(f32 largest) { return largest == lowest<f32>() ? 0.f : largest; }
DEVICE f32 inverse_of(const Parameters& p, f32 total) {
  return total == 0.f && (kZeroMaskedRows || p.keys == 0) ? 0.f : fast_reciprocal(total);
}
/// How many keys `query` sees. It may be negative.
DEVICE int keys_seen(const Parameters& p, int query) {
  return kCausal ? min(p.keys, query + p.keys - p.queries + 1) : p.keys;
}

/// Copies rows from `first.i2` on. Those from `end` on, and the depth's padding, become zeros.
template <int kRows, int kColumns, int kPitch, class Tensor>
DEVICE void fetch_rows(u32 to, const Tensor& tensor, At first, int end) {
  share_tile<kRows, tiles_of(kColumns, 16) * 2, kThreads>(threadIdx.x, [&](int row, int piece) {
    copy_to_shared(to + row * kPitch + piece * 16, tensor, {first.i0, first.i1, first.i2 + row, piece * 8},
                   first.i2 + row < end && piece * 8 < kColumns);
  });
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

/// Only the first `live` keys matter, here and in `add_values`.
DEVICE void multiply_keys(Scores& scores, u32 queries, u32 keys, int live) {
  UNROLL
  for (int d = 0; d < kDepthTiles; ++d) {
    u32 a[kTiles][4];
    UNROLL
    for (int t = 0; t < kTiles; ++t) load_matrices(a[t], queries + t * 16 * kQueryPitch + d * 32);
    UNROLL
    for (int j = 0; j < kKeys / 16; ++j) {
      if (j > 0 && j * 16 >= live) break;
      u32 b[4];
      load_matrices(b, keys + j * 16 * kKeyPitch + d * 32);
      UNROLL
      for (int t = 0; t < kTiles; ++t) {
        warp_mma<T>(scores[t][2 * j], a[t], b[0], b[1]);
        warp_mma<T>(scores[t][2 * j + 1], a[t], b[2], b[3]);
      }
    }
  }
}

/// Turns scores into weights, and rescales the sums so far to match.
DEVICE void update_softmax(Running& sums, Scores& scores, int live) {
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 largest = sums.largest[t][half];
      UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        largest = fmaxf(largest, fmaxf(scores[t][j][2 * half], scores[t][j][2 * half + 1]));
      }
      largest = across_lanes<4>(largest, Largest());
      const f32 base = base_for(largest), shrink = weight_of(sums.largest[t][half], base);
      f32 total = sums.total[t][half] * shrink;
      UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        if (j > 1 && j / 2 * 16 >= live) break;
        UNROLL
        for (int i = 2 * half; i < 2 * half + 2; ++i) total += scores[t][j][i] = weight_of(scores[t][j][i], base);
      }
      sums.largest[t][half] = largest, sums.total[t][half] = total;
      UNROLL
      for (auto& out : sums.out[t]) out[2 * half] *= shrink, out[2 * half + 1] *= shrink;
    }
  }
}

DEVICE void add_values(Running& sums, const Scores& weights, u32 values, int live) {
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j) {
    if (j > 0 && j * 16 >= live) break;
    u32 a[kTiles][4];
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      UNROLL
      for (int i = 0; i < 4; ++i) {
        a[t][i] = narrow_pair<T>(weights[t][2 * j + i / 2][i % 2 * 2], weights[t][2 * j + i / 2][i % 2 * 2 + 1]);
      }
    }
    UNROLL
    for (int d = 0; d < kValueTiles; ++d) {
      u32 b[4];
      load_matrices_transposed(b, values + j * 16 * kValuePitch + d * 32);
      UNROLL
      for (int t = 0; t < kTiles; ++t) {
        warp_mma<T>(sums.out[t][2 * d], a[t], b[0], b[1]);
        warp_mma<T>(sums.out[t][2 * d + 1], a[t], b[2], b[3]);
      }
    }
  }
}

/// One warp's part of a step. `query` and `key` are this lane's first. With `kEdge`, some scores are masked.
template <bool kEdge>
DEVICE void attend(Running& sums, const Parameters& p, const Biases& biases, u32 queries, u32 keys, u32 values,
                   int query, int key, int live) {
  if (!kEdge) live = kKeys;
  Scores scores = {};
  multiply_keys(scores, queries, keys, live);
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int j = 0; j < kKeys / 8; ++j) {
      UNROLL
      for (int i = 0; i < 4; ++i) {
        f32& score = scores[t][j][i];
        if (!kScalesLate) score = kHasBias ? fmaf(score, kScale, widen(biases[t][j][i / 2].at[i % 2])) : score * kScale;
        if (kEdge && key + j * 8 + i % 2 >= keys_seen(p, query + t * 16 + i / 2 * 8)) score = lowest<f32>();
      }
    }
  }
  update_softmax(sums, scores, live);
  add_values(sums, scores, values, live);
}

/// Writes a warp's results by way of its own rows of shared memory, so that they leave in 16-byte pieces.
DEVICE void finish_alone(const Running& sums, const Parameters& p, Place place, char* rows) {
  const int lane = threadIdx.x % 32;
  __syncwarp();
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const f32 inverse = inverse_of(p, across_lanes<4>(sums.total[t][half], Sum()));
      char* const row = rows + (t * 16 + half * 8 + lane / 4) * kQueryPitch + lane % 4 * 4;
      UNROLL
      for (int d = 0; d < kValueDepth / 8; ++d) {
        const f32* const pair = sums.out[t][d] + 2 * half;
        *(u32*)(row + d * 16) = narrow_pair<T>(pair[0] * inverse, pair[1] * inverse);
      }
    }
  }
  __syncwarp();
  share_tile<kWarpQueries, kValueDepth / 8, 32>(lane, [&](int row, int piece) {
    if (place.first_query + row >= p.queries) return;
    store<8>(p.out, {place.batch, place.head, place.first_query + row, piece * 8},
             as<Vec<T, 8>>(*(const uint4*)(rows + row * kQueryPitch + piece * 16)));
  });
}

/// Merges the key warps' sums in shared memory. A row there is the sums, then the largest score and the total.
DEVICE void finish_together(const Running& sums, const Parameters& p, Place place, f32* parts) {
  constexpr int kPitch = kValueTiles * 16 + 8;
  const int lane = threadIdx.x % 32;
  __syncthreads();
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      f32* const row = parts + (threadIdx.x / 32 * kWarpQueries + t * 16 + half * 8 + lane / 4) * kPitch;
      UNROLL
      for (int d = 0; d < kValueDepth / 8; ++d) {
        *(float2*)(row + d * 8 + lane % 4 * 2) = {sums.out[t][d][2 * half], sums.out[t][d][2 * half + 1]};
      }
      const f32 total = across_lanes<4>(sums.total[t][half], Sum());
      if (lane % 4 == 0) *(float2*)(row + kValueDepth) = {sums.largest[t][half], total};
    }
  }
  __syncthreads();
  share_tile<kBlockQueries, kValueDepth / 4, kThreads>(threadIdx.x, [&](int query, int piece) {
    if (place.first_query + query >= p.queries) return;
    const auto row = [&](int warp) { return parts + (warp * kBlockQueries + query) * kPitch; };
    f32 largest = lowest<f32>(), total = 0, out[4] = {};
    UNROLL
    for (int warp = 0; warp < kKeyWarps; ++warp) largest = fmaxf(largest, row(warp)[kValueDepth]);
    UNROLL
    for (int warp = 0; warp < kKeyWarps; ++warp) {
      const f32 weight = weight_of(row(warp)[kValueDepth], base_for(largest));
      const auto part = as<Vec<f32, 4>>(*(const float4*)(row(warp) + piece * 4));
      total += weight * row(warp)[kValueDepth + 1];
      UNROLL
      for (int i = 0; i < 4; ++i) out[i] += weight * part.at[i];
    }
    UNROLL
    for (f32& x : out) x *= inverse_of(p, total);
    store<4>(p.out, {place.batch, place.head, place.first_query + query, piece * 4}, narrow_all<T>(out));
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks) attention(const Parameters p) {
  extern __shared__ __align__(16) char shared[];
  const int lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int query_warp = warp % kQueryWarps, key_warp = kKeyWarps > 1 ? warp / kQueryWarps : 0;
  const int query_blocks = tiles_of(p.queries, kBlockQueries);
  u32 index = blockIdx.x;
  Place place;
  // The last queries first: under a causal mask they take longest.
  place.first_query = (query_blocks - 1 - take_index(index, query_blocks)) * kBlockQueries;
  place.head = take_index(index, p.heads), place.batch = int(index);
  const int group = place.head / p.heads_per_group, first_query = place.first_query + query_warp * kWarpQueries;
  const int steps = max(1, tiles_of(keys_seen(p, place.first_query + kBlockQueries - 1), kStepKeys));
  const u32 queries = shared_address(shared), stages = queries + kBlockQueries * kQueryPitch;

  const auto fetch_step = [&](int step) {
    const u32 stage = stages + step % kStages * kStageBytes;
    const At first = {place.batch, group, step * kStepKeys, 0};
    fetch_rows<kStepKeys, kDepth, kKeyPitch>(stage, p.k, first, p.keys);
    fetch_rows<kStepKeys, kValueDepth, kValuePitch>(stage + kStepKeys * kKeyPitch, p.v, first, p.keys);
  };
  await_inputs(p);
  fetch_rows<kBlockQueries, kDepth, kQueryPitch>(queries, p.q, {place.batch, place.head, place.first_query, 0},
                                                 p.queries);
  UNROLL
  for (int step = 0; step < kStages; ++step) {
    if (step < steps) fetch_step(step);
    commit_copies();
  }

  Running sums = {};
  UNROLL
  for (auto& largest : sums.largest) largest[0] = largest[1] = lowest<f32>();
  const u32 my_queries = queries + query_warp * kWarpQueries * kQueryPitch + left_offset(kQueryPitch);
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
    const int first_key = step * kStepKeys + key_warp * kKeys;
    const int query = first_query + lane / 4, key = first_key + lane % 4 * 2;
    const int live = first_query < p.queries ? keys_seen(p, first_query + kWarpQueries - 1) - first_key : 0;
    Biases biases;
    if (kHasBias && live > 0) load_biases(biases, p, {place.batch, place.head, query, key});
    await_copies<kStages - 1>();
    __syncthreads();
    if (live > 0) {
      const u32 stage = stages + step % kStages * kStageBytes;
      const u32 keys = stage + key_warp * kKeys * kKeyPitch + right_offset(kKeyPitch);
      const u32 values = stage + kStepKeys * kKeyPitch + key_warp * kKeys * kValuePitch + left_offset(kValuePitch);
      if ((kCausal || p.keys % kKeys != 0) && first_key + kKeys > keys_seen(p, first_query)) {
        attend<true>(sums, p, biases, my_queries, keys, values, query, key, live);
      } else {
        attend<false>(sums, p, biases, my_queries, keys, values, query, key, live);
      }
    }
    if (step + kStages < steps) {
      __syncthreads();
      fetch_step(step + kStages);
    }
    commit_copies();
  }

  if constexpr (kKeyWarps == 1) {
    finish_alone(sums, p, {place.batch, place.head, first_query}, shared + query_warp * kWarpQueries * kQueryPitch);
  } else {
    finish_together(sums, p, place, (f32*)shared);
  }
}
