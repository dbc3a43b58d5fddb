// Merges pairs of sorted runs: each entry finds its rank in the other run. Only the first `kept` of a run matter.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) merge_runs(const Parameters p) {
  begin_kernel();
  i64 row = thread_number();
  if (row >= p.count) return;
  const i64 position = p.length.split(row);
  const i64 within = position & (p.run_length - 1);
  if (within >= p.kept) return;
  const SortEntry* entries = p.from + row * p.length.value;
  const SortEntry entry = entries[position];
  const i64 other = (position - within) ^ p.run_length;
  i64 low = 0;
  i64 high = min(min(p.run_length, p.kept), p.length.value - other);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (entries[other + middle] < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const i64 pair_start = position & ~(2 * p.run_length - 1);
  if (within + low < p.kept) p.to[row * p.length.value + pair_start + within + low] = entry;
}
