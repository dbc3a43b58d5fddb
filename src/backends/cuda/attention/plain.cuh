// Attention in FP32 arithmetic on any GPU, for any strides.
//
// A warp has kWarpQueries queries. For each 32 keys, a lane first scores one key, and then sums its columns of the
// values. attention/attention.cpp defines the constants and `Parameters`.
#pragma once
#include "attention/score.cuh"

constexpr int kWarps = 4, kBlockQueries = kWarps * kWarpQueries;
constexpr int kQuads = tiles_of(kDepth, 4), kColumns = tiles_of(kValueDepth, 32);
constexpr int kKeyPitch = (kQuads | 1) * 4, kValuePitch = kColumns * 32;

/// Copies rows from `first.i2` on, with zeros from row `end` and column `columns` on.
template <int kRows, int kPitch, class Tensor>
DEVICE void stage_rows(f32* to, const Tensor& tensor, At first, int end, int columns) {
  constexpr int kStep = kPiece<4, Tensor>, kPieces = kPitch / kStep;
  _Pragma("unroll 4") for (int i = threadIdx.x; i < kRows * kPieces; i += kWarps * 32) {
    const At at = {first.i0, first.i1, first.i2 + i / kPieces, i % kPieces * kStep};
    Vec<T, kStep> piece = {};
    if (at.i2 < end && at.i3 < columns) piece = load<kStep>(tensor, at);
    UNROLL
    for (int j = 0; j < kStep; ++j) to[i * kStep + j] = widen(piece.at[j]);
  }
}

extern "C" __global__ void __launch_bounds__(kWarps * 32) attention(const Parameters p) {
  __shared__ __align__(16) f32 queries[kBlockQueries * kQuads * 4], weights[kBlockQueries][32];
  __shared__ __align__(16) f32 rows[32 * (kKeyPitch > kValuePitch ? kKeyPitch : kValuePitch)];
  const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * kWarpQueries;
  u32 index = blockIdx.x;
  const int first_query = take_index(index, tiles_of(p.queries, kBlockQueries)) * kBlockQueries;
  const int head = take_index(index, p.heads), batch = int(index), group = head / p.heads_per_group;
  const int lead = p.keys - p.queries, end = kCausal ? min(p.keys, first_query + kBlockQueries + lead) : p.keys;
  await_inputs(p);
  stage_rows<kBlockQueries, kQuads * 4>(queries, p.q, {batch, head, first_query, 0}, p.queries, kDepth);

  f32 out[kWarpQueries][kColumns] = {}, total[kWarpQueries] = {}, largest[kWarpQueries];
  UNROLL
  for (f32& x : largest) x = lowest<f32>();
  constexpr int kSpillKeys = 1024;
  SpilledSums<f32, kWarpQueries * kColumns> spilled_out;
  SpilledSums<f32, kWarpQueries> spilled_total;
  f32 shrunk[kWarpQueries] = {};  // The factor by which the sums have been rescaled since they were last spilled.
  const auto out_factor = [&](int i) { return shrunk[i / kColumns]; };
  const auto total_factor = [&](int i) { return shrunk[i]; };
  for (int first_key = 0; first_key < end; first_key += 32) {
    if (kManyKeys && first_key > 0 && first_key % kSpillKeys == 0) {
      spilled_out.spill(out[0], first_key == kSpillKeys, out_factor);
      spilled_total.spill(total, first_key == kSpillKeys, total_factor);
      UNROLL
      for (f32& factor : shrunk) factor = 1;
    }
    __syncthreads();
    stage_rows<32, kKeyPitch>(rows, p.k, {batch, group, first_key, 0}, p.keys, kDepth);
    __syncthreads();
    f32 scores[kWarpQueries] = {};
    _Pragma("unroll 4") for (int quad = 0; quad < kQuads; ++quad) {
      const float4 k = *(const float4*)(rows + lane * kKeyPitch + quad * 4);
      UNROLL
      for (int r = 0; r < kWarpQueries; ++r) {
        const float4 q = ((const float4*)queries)[(first_row + r) * kQuads + quad];
        scores[r] = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, scores[r]))));
      }
    }
    UNROLL
    for (int r = 0; r < kWarpQueries; ++r) {
      const int query = first_query + first_row + r, key = first_key + lane;
      f32 score = lowest<f32>();
      if (query < p.queries && key < p.keys && !(kCausal && key > query + lead)) {
        score = biased_score(scores[r], kHasBias ? widen(*element(p.bias, {batch, head, query, key})) : 0.f);
      }
      const f32 next = fmaxf(largest[r], across_lanes<32>(score, Largest())), base = next == lowest<f32>() ? 0.f : next;
      const f32 shrink = expf(largest[r] - base), weight = expf(score - base);
      largest[r] = next;
      total[r] = total[r] * shrink + weight;
      weights[first_row + r][lane] = weight;
      UNROLL
      for (f32& x : out[r]) x *= shrink;
      shrunk[r] *= shrink;
    }
    __syncthreads();
    stage_rows<32, kValuePitch>(rows, p.v, {batch, group, first_key, 0}, p.keys, kValueDepth);
    __syncthreads();
    _Pragma("unroll 2") for (int key = 0; key < 32; key += 4) {
      UNROLL
      for (int r = 0; r < kWarpQueries; ++r) {
        const auto four = as<Vec<f32, 4>>(*(const float4*)(weights[first_row + r] + key));
        UNROLL
        for (int c = 0; c < kColumns; ++c) {
          UNROLL
          for (int i = 0; i < 4; ++i) out[r][c] += four.at[i] * rows[(key + i) * kValuePitch + c * 32 + lane];
        }
      }
    }
  }
  if (kManyKeys && end > kSpillKeys) {
    spilled_out.restore(out[0], out_factor);
    spilled_total.restore(total, total_factor);
  }

  UNROLL
  for (int r = 0; r < kWarpQueries; ++r) {
    const RowDivisor divide(across_lanes<32>(total[r], Sum()), p.keys);
    UNROLL
    for (int c = 0; c < kColumns; ++c) {
      const At at = {batch, head, first_query + first_row + r, c * 32 + lane};
      if (at.i2 < p.queries && at.i3 < kValueDepth) *element(p.out, at) = narrow<T>(divide(out[r][c]));
    }
  }
}
