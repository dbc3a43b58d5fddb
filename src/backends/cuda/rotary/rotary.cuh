// `ops::Rotary`. kRowThreads threads share a row, and each takes two pieces of kWidth columns: one from each half of
// the rotated columns, or of the others. A thread does that for kRepeats rows that share their tables.
#pragma once
#include "operands/four_axes.cuh"

/// A table's values for both pieces.
template <class Tensor>
DEVICE void load_table(f32 (&to)[2][kWidth], const Tensor& table, At at) {
  constexpr int kShare = kTablesByPair && kInterleaved ? 2 : 1;
  UNROLL
  for (int side = 0; side < 2; ++side) {
    const int column = at.i3 + (kTablesByPair && !kInterleaved ? 0 : side * kRotated / 2);
    const auto values = load<kWidth / kShare>(table, {at.i0, at.i1, at.i2, column / kShare});
    UNROLL
    for (int i = 0; i < kWidth; ++i) to[side][i] = widen(values.at[i / kShare]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) rotary(const Parameters p) {
  const u32 first_unit = blockIdx.x * (kThreads / kRowThreads), unit = first_unit + threadIdx.x / kRowThreads;
  u32 index = min(unit, u32(p.units - 1));  // Spare threads repeat the last row, to take part in the shuffles.
  const int i2 = take_index(index, p.runs) * kRepeats, i1 = take_index(index, p.size1), i0 = int(index);
  const int position = threadIdx.x % kRowThreads * kWidth;
  const bool is_rotated = kRotated == 2 * kRowThreads * kWidth || position < kRotated / 2;
  const bool has_columns = kColumns == 2 * kRowThreads * kWidth || position < kColumns / 2;
  const auto at = [&](int row, int side) {
    const int column =
        is_rotated ? position + side * kRotated / 2 : position + (kRotated + side * (kColumns - kRotated)) / 2;
    return At{i0, i1, i2 + row, has_columns ? column : 0};
  };
  await_inputs(p);
  if (first_unit >= p.units - p.padding.skipped()) return;

  Vec<decltype(p.x)::Type, kWidth> rows[kRepeats][2];
  UNROLL
  for (int i = 0; i < 2 * kRepeats; ++i) rows[i / 2][i % 2] = load<kWidth>(p.x, at(i / 2, i % 2));
  f32 cos[2][kWidth], sin[2][kWidth];
  load_table(cos, p.cos, {i0, i1, i2, is_rotated ? position : 0});
  load_table(sin, p.sin, {i0, i1, i2, is_rotated ? position : 0});
  Vec<decltype(p.gain)::Type, kWidth> gains[2];
  UNROLL
  for (int side = 0; kNormalizes && side < 2; ++side) gains[side] = load<kWidth>(p.gain, at(0, side));

  UNROLL
  for (int row = 0; row < kRepeats; ++row) {
    f32 x[2][kWidth], squares = 0;
    UNROLL
    for (int i = 0; i < 2 * kWidth; ++i) {
      const f32 value = x[i / kWidth][i % kWidth] = widen(rows[row][i / kWidth].at[i % kWidth]);
      squares = fmaf(value, value, squares);
    }
    if (kNormalizes) {
      const f32 factor =
          rsqrtf(across_lanes<kRowThreads>(has_columns ? squares : 0.f, Sum()) * (1.f / kColumns) + kEpsilon);
      UNROLL
      for (int i = 0; i < 2 * kWidth; ++i) {
        f32& value = x[i / kWidth][i % kWidth];
        value = value * factor * widen(gains[i / kWidth].at[i % kWidth]);
      }
    }
    UNROLL
    for (int side = 0; side < 2; ++side) {
      f32 y[kWidth];
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const f32 other = kInterleaved ? x[side][(i ^ 1) % kWidth] : x[1 - side][i];
        const bool is_first = (kInterleaved ? i % 2 : side) == 0;
        y[i] = is_rotated ? fmaf(x[side][i], cos[side][i], (is_first ? -other : other) * sin[side][i]) : x[side][i];
      }
      if (unit >= p.units || !has_columns) continue;
      Parameters::epilogue_type::Values<kWidth> operands;
      p.epilogue.load_early(operands, at(row, side));
      p.epilogue.load_late(operands, at(row, side));
      store_result(p.epilogue, operands, p.out, at(row, side), y);
    }
  }
}
