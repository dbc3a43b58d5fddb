// A deterministic Scatter, with no atomics. Updates are numbered (row, candidate, slice): two can share a target only
// if they differ in the candidate alone, and the indices are the same across a slice. Each row's candidates have been
// sorted by target, so one thread applies all of a target's updates, in their order.
#pragma once
#include "generic/indexing/combine.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) scatter(const Parameters p) {
  begin_kernel();
  Index row = thread_number();
  if (row >= Index(p.count)) return;
  const Index place = p.slice.split(row);
  const Index last = p.candidates.value - 1;
  Index rank = p.candidates.split(row);
  const SortEntry* entries = p.sorted + row * p.candidates.value;
  const u64 key = entries[rank].key;
  if (key == kNoTarget) return;
  auto* target = element(p.out, {row, 0, place}, Index(key));
  const auto update = [&] { return *element(p.updates, {row, Index(entries[rank].position), place}); };
  if (kCombine == kReplace) {
    if (rank == last || entries[rank + 1].key != key) *target = update();
  } else if (rank == 0 || entries[rank - 1].key != key) {
    auto value = widen(*target);
    for (; rank <= last && entries[rank].key == key; ++rank) value = combine(value, widen(update()));
    *target = narrow<Parameters::out_type::Type>(value);
  }
}
