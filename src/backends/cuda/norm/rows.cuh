// A row that is read once and held in registers. kRowThreads threads share it, and each holds kItems pieces of kWidth
// elements. norm/rows.cpp defines the constants and the members of `Parameters` that these need.
#pragma once
#include "operands/four_axes.cuh"

/// Combines `x` over the threads of a row. Each use has its own `kUse`, and so its own shared memory.
template <int kUse, class Combine>
DEVICE f32 across_row(f32 x, Combine combine) {
  x = across_lanes<(kRowThreads < 32 ? kRowThreads : 32)>(x, combine);
  if constexpr (kRowThreads > 32) {
    constexpr int kRowWarps = tiles_of(kRowThreads, 32);
    __shared__ f32 parts[kThreads / 32];
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = x;
    __syncthreads();
    const f32* const mine = parts + threadIdx.x / kRowThreads * kRowWarps;
    x = mine[0];
    UNROLL
    for (int warp = 1; warp < kRowWarps; ++warp) x = combine(x, mine[warp]);
  }
  return x;
}

/// This thread's part of a row.
struct Pieces {
  f32 at[kItems][kWidth];
  bool held[kItems];

  /// Combines `term(x)` over the whole row. `term` may change `x`.
  template <int kUse, class Combine, class Term>
  DEVICE f32 fold(f32 identity, Combine combine, Term term) {
    f32 result = identity;
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      f32 part = term(at[item][0]);
      UNROLL
      for (int i = 1; i < kWidth; ++i) part = combine(part, term(at[item][i]));
      if (held[item]) result = combine(result, part);
    }
    return across_row<kUse>(result, combine);
  }
};

/// What `normalise` and `softmax` return. Each also changes the row, so that the results are `x * factor + shift`.
struct Affine {
  f32 factor, shift;
};

DEVICE Affine normalise(Pieces& row, int length) {
  const f32 share = 1.f / f32(length);
  // Dividing, rather than multiplying by `share`, leaves a constant row with no deviation at all.
  const f32 mean = kCenter ? row.fold<0>(0.f, Sum(), [](f32 x) { return x; }) / f32(length) : 0.f;
  const f32 squares = row.fold<1>(0.f, Sum(), [&](f32& x) {
    x -= mean;
    return x * x;
  });
  return {rsqrtf(squares * share + kEpsilon), -0.f};
}

/// This thread's place in its row, and the operands of the maths after the row's statistics.
struct RowReader {
  const Parameters& p;
  u32 row_index;
  At first;
  Pieces row;
  Parameters::epilogue_type::Values<kWidth> after[kItems] = {};

  DEVICE RowReader(const Parameters& parameters, u32 block)
      : p(parameters), row_index(block * (kThreads / kRowThreads) + threadIdx.x / kRowThreads) {
    u32 index = min(row_index, u32(p.rows - 1));  // Spare threads repeat the last row, to take part in the shuffles.
    const int i2 = take_index(index, p.size2), i1 = take_index(index, p.size1);
    first = {int(index), i1, i2, int(threadIdx.x % kRowThreads * kWidth)};
  }

  DEVICE bool is_spare() const { return row_index >= p.rows; }
  DEVICE At at(int item) const { return {first.i0, first.i1, first.i2, first.i3 + item * kRowThreads * kWidth}; }

  /// Waits for the kernel before, and fills `row` through the prologue. False if all the block's rows are padding.
  DEVICE bool read() {
    if (kLaunchesAhead) launch_dependents();
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      row.held[item] = (item + 1) * kRowThreads * kWidth <= p.length || at(item).i3 < p.length;
      if (kLoadsEarly && row.held[item]) p.epilogue.load_early(after[item], at(item));
    }
    await_inputs(p);
    if (p.padding.kExists && row_index - threadIdx.x / kRowThreads >= p.rows - p.padding.skipped()) return false;
    Parameters::prologue_type::Values<kWidth> before[kItems] = {};
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      if (!row.held[item]) continue;
      p.prologue.load_early(before[item], at(item));
      p.prologue.load_late(before[item], at(item));
      if (kLoadsEarly) p.epilogue.load_late(after[item], at(item));
    }
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      UNROLL
      for (int i = 0; i < kWidth; ++i) row.at[item][i] = p.prologue.apply(0, before[item], i);
    }
    return true;
  }

  /// The epilogue's results for a piece that is held.
  DEVICE Vec<Result, kWidth> results(int item, Affine affine) {
    if (!kLoadsEarly) {
      p.epilogue.load_early(after[item], at(item));
      p.epilogue.load_late(after[item], at(item));
    }
    Wide<Result> wide[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      wide[i] = p.epilogue.apply(fmaf(row.at[item][i], affine.factor, affine.shift), after[item], i);
    return narrow_all<Result>(wide);
  }
};
