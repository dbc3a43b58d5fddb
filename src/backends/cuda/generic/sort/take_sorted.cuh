// Writes TopK's results from the first `kept` entries of each sorted row.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) take_sorted(const Parameters p) {
  begin_kernel();
  Index row = thread_number();
  if (row >= Index(p.count)) return;
  const Index rank = p.kept.split(row);
  const Index position = p.sorted[row * p.length + rank].position;
  store(p.values, {row, rank}, load(p.in, {row, position}));
  store(p.positions, {row, rank}, {position});
}
