// `ops::Rotary` as a layer of its own. A thread takes its share of kRepeats rows that have the same tables.
#pragma once
#include "rotary/rotation.cuh"

using Rotation = Parameters::rotation_type;
using Share = RowRotation<Rotation>;

extern "C" __global__ void __launch_bounds__(kThreads) rotary(const Parameters p) {
  constexpr int kRowThreads = Rotation::kRowThreads, kWidth = Rotation::kWidth;
  const u32 first_unit = blockIdx.x * (kThreads / kRowThreads), unit = first_unit + threadIdx.x / kRowThreads;
  u32 index = min(unit, u32(p.units - 1));  // Spare threads repeat the last row, to take part in the shuffles.
  const int i2 = take_index(index, p.runs) * kRepeats, i1 = take_index(index, p.size1), i0 = int(index);
  const auto at = [&](int row, int side) { return At{i0, i1, i2 + row, Share::column(side)}; };
  await_inputs(p);
  if (first_unit >= p.units - p.padding.skipped()) return;

  Vec<decltype(p.x)::Type, kWidth> rows[kRepeats][2];
  UNROLL
  for (int i = 0; i < 2 * kRepeats; ++i) rows[i / 2][i % 2] = load<kWidth>(p.x, at(i / 2, i % 2));
  Share share;
  share.fetch(p.rotation, i0, i1, i2);

  UNROLL
  for (int row = 0; row < kRepeats; ++row) {
    f32 y[2][kWidth];
    share.apply(rows[row], y);
    if (unit < p.units) Share::store(p.epilogue, p.out, at(row, 0), y);
  }
}
