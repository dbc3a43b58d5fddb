// Merges the splits' parts, where they were not one cluster. A thread takes an item.
#pragma once
#include "decode_attention/parts.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) merge(const Parameters p) {
  begin_kernel();
  u32 task = blockIdx.x;
  const int item = take_index(task, tiles_of(kItems, kThreads)) * kThreads + threadIdx.x;
  if (item >= kItems) return;
  store_item(p, Task(p, task), item, merged<kSplits>([&](int split) { return saved_part(p, task, split, item); }));
}
