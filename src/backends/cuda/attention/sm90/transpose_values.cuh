// Copies 8-bit values to [batch, group, column, key], with each 16 keys in the order that `pack_weights` leaves the
// weights in. Keys that do not exist become zeros. A thread moves 4 columns of 16 keys.
#pragma once
#include "attention/visibility.cuh"

extern "C" __global__ void __launch_bounds__(256) transpose_values(const Parameters p) {
  await_inputs(p);
  // A warp writes 64 neighbouring keys of 32 columns, so that it reads and writes whole sectors.
  u32 index = blockIdx.x * 8 + threadIdx.x / 32;
  const int column = take_index(index, tiles_of(kValueDepth, 32)) * 32 + threadIdx.x % 8 * 4;
  const int first_key = take_index(index, tiles_of(p.keys, 64)) * 64 + threadIdx.x % 32 / 8 * 16;
  const int group = take_index(index, p.heads / p.heads_per_group);
  if (index >= p.batches || column >= kValueDepth || first_key >= p.keys) return;
  const Segment segment(p, int(index));
  u32 rows[16] = {};
  UNROLL
  for (int i = 0; i < 16; ++i) {
    const int key = first_key + i / 4 * 2 + i / 2 % 2 * 8 + i % 2;
    if (segment.keys.holds(key, 1)) rows[i] = as<u32>(load<4>(p.v, segment.key_at(group, key, column)));
  }
  UNROLL
  for (int c = 0; c < 4; ++c) {
    u32 words[4];
    UNROLL
    for (int w = 0; w < 4; ++w) {
      const u32 pick = 0x40 + 0x11 * c;
      const u32* const four = rows + 4 * w;
      words[w] = __byte_perm(__byte_perm(four[0], four[1], pick), __byte_perm(four[2], four[3], pick), 0x5410);
    }
    store<16>(p.loaded_v, {segment.batch, group, column + c, first_key}, as<Vec<T, 16>>(words));
  }
}
