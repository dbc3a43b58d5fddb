// Attention in FP32 arithmetic on any GPU, for any strides.
//
// A warp has kWarpQueries queries. For each 32 keys, a lane first scores one key, and then sums its columns of the
// values. Both pass through shared memory kPanel columns at a time. attention/plain.cpp defines the constants.
#pragma once
#include "attention/score.cuh"
#include "attention/visibility.cuh"

constexpr int kWarps = 4, kBlockQueries = kWarps * kWarpQueries, kPanel = 256;
constexpr int kKeyPanels = tiles_of(kDepth, kPanel), kQuads = tiles_of(kDepth, 4 * kKeyPanels);
constexpr int kValuePanels = tiles_of(kValueDepth, kPanel), kPanelColumns = tiles_of(kValueDepth, 32 * kValuePanels);
constexpr int kColumns = kValuePanels * kPanelColumns;
constexpr int kQueryPitch = kKeyPanels * kQuads * 4, kKeyPitch = (kQuads | 1) * 4, kValuePitch = kPanelColumns * 32;

/// Copies rows from `first` on, with zeros from the `rows`th, and from column `columns` on.
template <int kRows, int kPitch, class Tensor>
DEVICE void stage_rows(f32* to, const Tensor& tensor, At first, int rows, int columns) {
  constexpr int kStep = kPiece<4, Tensor>, kPieces = kPitch / kStep;
  _Pragma("unroll 4") for (int i = threadIdx.x; i < kRows * kPieces; i += kWarps * 32) {
    const At at = {first.i0, first.i1, first.i2 + i / kPieces, first.i3 + i % kPieces * kStep};
    Vec<T, kStep> piece = {};
    if (i / kPieces < rows && at.i3 < columns) piece = load<kStep>(tensor, at);
    UNROLL
    for (int j = 0; j < kStep; ++j) to[i * kStep + j] = widen(piece.at[j]);
  }
}

DEVICE f32 score_of(const Parameters& p, f32 product, At at, bool is_irregular) {
  if (kHasBlockMask && is_irregular) return biased_score(product, p.bias.value(at));
  return p.shown_bias.kExists ? biased_score(product, p.shown_bias.value(at)) : scaled_product(product);
}

extern "C" __global__ void __launch_bounds__(kWarps * 32) attention(const Parameters p) {
  __shared__ __align__(16) f32 queries[kBlockQueries * kQueryPitch], weights[kBlockQueries][32];
  __shared__ __align__(16) f32 rows[32 * (kKeyPitch > kValuePitch ? kKeyPitch : kValuePitch)];
  const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * kWarpQueries;
  u32 index = blockIdx.x;
  const int query_block = take_index(index, tiles_of(p.queries, kBlockQueries));
  const int head = take_index(index, p.heads), group = head / p.heads_per_group;
  await_inputs(p);
  if (kPacksQueries)
    clear_spare_rows(p, blockIdx.x * kWarps * 32 + threadIdx.x, min(gridDim.x, 1u << 20) * kWarps * 32);
  const Segment segment(p, int(index));
  const int first_query = segment.queries.begin + query_block * kBlockQueries;
  if (first_query >= segment.queries.end) return;
  stage_rows<kBlockQueries, kQueryPitch>(queries, p.q, segment.query_at(head, first_query),
                                         segment.queries.end - first_query, kDepth);
  const Interval keys = keys_to_visit<kBlockQueries>(p, segment, head, first_query);
  const Sight sight(p, segment, head, first_query + first_row, kWarpQueries);

  f32 out[kWarpQueries][kColumns] = {}, total[kWarpQueries] = {}, largest[kWarpQueries];
  UNROLL
  for (f32& x : largest) x = lowest<f32>();
  constexpr int kSpillKeys = 1024;
  SpilledSums<f32, kWarpQueries * kColumns> spilled_out;
  SpilledSums<f32, kWarpQueries> spilled_total;
  f32 shrunk[kWarpQueries] = {};  // The factor by which the sums have been rescaled since they were last spilled.
  const auto out_factor = [&](int i) { return shrunk[i / kColumns]; };
  const auto total_factor = [&](int i) { return shrunk[i]; };
  for (int done = 0; done < keys.end - keys.begin; done += 32) {
    if (kManyKeys && done > 0 && done % kSpillKeys == 0) {
      spilled_out.spill(out[0], done == kSpillKeys, out_factor);
      spilled_total.spill(total, done == kSpillKeys, total_factor);
      UNROLL
      for (f32& factor : shrunk) factor = 1;
    }
    const int first_key = keys.begin + done, key_rows = segment.keys.end - first_key;
    f32 scores[kWarpQueries] = {};
    UNROLL
    for (int panel = 0; panel < kKeyPanels; ++panel) {
      __syncthreads();
      stage_rows<32, kKeyPitch>(rows, p.k, segment.key_at(group, first_key, panel * kQuads * 4), key_rows, kDepth);
      __syncthreads();
      _Pragma("unroll 4") for (int quad = 0; quad < kQuads; ++quad) {
        const float4 k = *(const float4*)(rows + lane * kKeyPitch + quad * 4);
        UNROLL
        for (int r = 0; r < kWarpQueries; ++r) {
          const float4 q = ((const float4*)(queries + (first_row + r) * kQueryPitch))[panel * kQuads + quad];
          scores[r] = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, scores[r]))));
        }
      }
    }
    UNROLL
    for (int r = 0; r < kWarpQueries; ++r) {
      const int query = first_query + first_row + r;
      u32 masked[1] = {};
      if (kHasBlockMask && sight.needs_bits) load_mask_bits(masked, p, segment.batch, head, query, first_key);
      const bool is_hidden = (masked[0] | keys_out_of_reach(segment, sight, query, first_key)) >> lane & 1;
      f32 score = lowest<f32>();
      if (query < segment.queries.end && !is_hidden)
        score = score_of(p, scores[r], {segment.batch, head, query, first_key + lane}, sight.is_irregular);
      const f32 next = fmaxf(largest[r], across_lanes<32>(score, Largest())), base = next == lowest<f32>() ? 0.f : next;
      const f32 shrink = expf(largest[r] - base), weight = expf(score - base);
      largest[r] = next;
      total[r] = total[r] * shrink + weight;
      weights[first_row + r][lane] = weight;
      UNROLL
      for (f32& x : out[r]) x *= shrink;
      shrunk[r] *= shrink;
    }
    UNROLL
    for (int panel = 0; panel < kValuePanels; ++panel) {
      __syncthreads();
      stage_rows<32, kValuePitch>(rows, p.v, segment.key_at(group, first_key, panel * kValuePitch), key_rows,
                                  kValueDepth);
      __syncthreads();
      _Pragma("unroll 2") for (int key = 0; key < 32; key += 4) {
        UNROLL
        for (int r = 0; r < kWarpQueries; ++r) {
          const auto four = as<Vec<f32, 4>>(*(const float4*)(weights[first_row + r] + key));
          UNROLL
          for (int c = 0; c < kPanelColumns; ++c) {
            UNROLL
            for (int i = 0; i < 4; ++i)
              out[r][panel * kPanelColumns + c] += four.at[i] * rows[(key + i) * kValuePitch + c * 32 + lane];
          }
        }
      }
    }
  }
  if (kManyKeys && keys.end - keys.begin > kSpillKeys) {
    spilled_out.restore(out[0], out_factor);
    spilled_total.restore(total, total_factor);
  }

  UNROLL
  for (int r = 0; r < kWarpQueries; ++r) {
    const RowDivisor divide(across_lanes<32>(total[r], Sum()), p.keys);
    const int query = first_query + first_row + r;
    UNROLL
    for (int c = 0; c < kColumns; ++c) {
      if (query < segment.queries.end && c * 32 + lane < kValueDepth)
        *element(p.out, segment.query_at(head, query, c * 32 + lane)) = narrow<Result>(divide(out[r][c]));
    }
  }
}
