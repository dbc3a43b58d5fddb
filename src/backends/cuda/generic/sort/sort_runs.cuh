// Sorts runs of `run_length` entries, a power of two. A block holds two entries a thread, which may be many short rows.
#pragma once

DEVICE At locate(const Parameters& p, int slot) {
  i64 row = i64(blockIdx.x) * (2 * kThreads) + slot;
  const i64 within = p.run_length.split(row);
  const i64 position = p.runs_in_row.split(row) * p.run_length.value + within;
  return {Index(row), Index(position)};
}

DEVICE bool exists(const Parameters& p, At at) { return at.in[0] < p.rows && at.in[1] < p.length; }

extern "C" __global__ void __launch_bounds__(kThreads) sort_runs(const Parameters p) {
  __shared__ SortEntry entries[2 * kThreads];
  begin_kernel();
  for (int slot = threadIdx.x; slot < 2 * kThreads; slot += kThreads) {
    const At at = locate(p, slot);
    entries[slot] = {exists(p, at) ? p.keys.key(at) : ~0ull, at.in[1]};
  }
  // A bitonic network whose first step for each size compares mirrored entries, so that all runs ascend.
  for (int size = 2; size <= int(p.run_length.value); size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      __syncthreads();
      const int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      const int high = gap == size / 2 ? low ^ (size - 1) : low + gap;
      const SortEntry a = entries[low], b = entries[high];
      if (b < a) {
        entries[low] = b;
        entries[high] = a;
      }
    }
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < 2 * kThreads; slot += kThreads) {
    const At at = locate(p, slot);
    if (exists(p, at)) p.sorted[at.in[0] * p.length + at.in[1]] = entries[slot];
  }
}
