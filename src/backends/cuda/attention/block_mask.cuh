// `ops::BlockMask`. A block takes one group of queries, and a warp one query.
#pragma once
#include "attention/bias.cuh"

constexpr int kRows = 16, kFields = 8;

extern "C" __global__ void __launch_bounds__(kRows * 32) block_mask(const Parameters p) {
  __shared__ int fields[kRows][kFields];
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32;
  u32 index = blockIdx.x;
  const int group = take_index(index, tiles_of(p.queries, kRows)), head = take_index(index, p.heads),
            batch = int(index);
  const int query = group * kRows + row, words = tiles_of(p.keys, 32), rows = min(kRows, p.queries - group * kRows);
  await_inputs(p);
  if (row < rows) {
    int first = p.keys, end = 0, shown = 0;
    bool is_finite = false, is_biased = false;
    constexpr int kBatch = 8;
    ROLLED for (int first_word = 0; first_word < words; first_word += kBatch) {
      f32 biases[kBatch];
      UNROLL
      for (int i = 0; i < kBatch; ++i)
        biases[i] = p.mask.value({batch, head, query, min((first_word + i) * 32 + lane, p.keys - 1)});
      u32 mine = 0;
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int key = (first_word + i) * 32 + lane;
        const bool is_hidden = biases[i] <= as<f32>(int{kLevelBits});
        is_finite |= is_hidden && biases[i] != lowest<f32>();
        is_biased |= !is_hidden && biases[i] != 0;
        if (!is_hidden && key < p.keys) {
          first = min(first, key);
          end = key + 1;
          ++shown;
        }
        const u32 hidden = __ballot_sync(~0u, is_hidden && key < p.keys);
        if (lane == i) mine = hidden;
      }
      if (lane < kBatch && first_word + lane < words) *element(p.bits, {batch, head, first_word + lane, query}) = mine;
    }
    UNROLL
    for (int distance = 16; distance > 0; distance /= 2) {
      first = min(first, __shfl_xor_sync(~0u, first, distance));
      end = max(end, __shfl_xor_sync(~0u, end, distance));
      shown += __shfl_xor_sync(~0u, shown, distance);
    }
    is_finite = __any_sync(~0u, is_finite);
    is_biased = __any_sync(~0u, is_biased);
    const bool is_solid = end - first == shown;
    const int own[kFields] = {first,
                              p.keys - end,
                              is_solid ? first : p.keys,
                              is_solid ? p.keys - end : p.keys,
                              is_biased || (shown == 0 && is_finite),
                              is_finite};
    UNROLL
    for (int i = 0; i < kFields; ++i) {
      if (lane == 0) fields[row][i] = own[i];
    }
  }
  __syncthreads();
  if (threadIdx.x >= kFields) return;
  int field = fields[0][lane], is_irregular = 0;
  for (int r = 0; r < rows; ++r) {
    field = lane < 2 ? min(field, fields[r][lane]) : max(field, fields[r][lane]);
    is_irregular |= fields[r][4];
  }
  *element(p.spans, {batch, head, group, lane}) = lane < 4 && is_irregular ? 0 : field;
}
