// Norm and Softmax along the last axis, with each row read once and held in registers.
//
// kRowThreads threads share a row, and each holds kItems pieces of kWidth elements.
// norm/register_rows.cpp defines the constants and `Parameters`.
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

DEVICE Affine softmax(Pieces& row) {
  const f32 largest = row.fold<0>(lowest<f32>(), Largest(), [](f32 x) { return x; });
  const f32 total = row.fold<1>(0.f, Sum(), [&](f32& x) {
    const f32 shifted = x - largest, weight = kFastMaths ? fast_exp(shifted) : expf(shifted);
    x = kLog ? shifted : weight;
    return weight;
  });
  return kLog ? Affine{1.f, -logf(total)} : Affine{1.f / total, -0.f};
}

extern "C" __global__ void __launch_bounds__(kThreads) register_rows(const Parameters p) {
  const int first = threadIdx.x % kRowThreads * kWidth;
  const u32 row_index = blockIdx.x * (kThreads / kRowThreads) + threadIdx.x / kRowThreads;
  u32 index = min(row_index, u32(p.rows - 1));  // Spare threads repeat the last row, to take part in the shuffles.
  const int i2 = take_index(index, p.size2), i1 = take_index(index, p.size1), i0 = int(index);
  const auto at = [&](int item) { return At{i0, i1, i2, first + item * kRowThreads * kWidth}; };

  Pieces row;
  Parameters::epilogue_type::Values<kWidth> after[kItems] = {};
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    row.held[item] = (item + 1) * kRowThreads * kWidth <= p.length || at(item).i3 < p.length;
    if (kLoadsEarly && row.held[item]) p.epilogue.load_early(after[item], at(item));
  }
  await_inputs(p);
  if (p.padding.kExists && blockIdx.x * (kThreads / kRowThreads) >= p.rows - p.padding.skipped()) return;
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

  const Affine affine = kSoftmax ? softmax(row) : normalise(row, p.length);
  if (row_index >= p.rows) return;
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    if (!row.held[item]) continue;
    if (!kLoadsEarly) {
      p.epilogue.load_early(after[item], at(item));
      p.epilogue.load_late(after[item], at(item));
    }
    Wide<Result> results[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      results[i] = p.epilogue.apply(fmaf(row.at[item][i], affine.factor, affine.shift), after[item], i);
    store_with_tail(p, at(item), narrow_all<Result>(results));
  }
}
