// `ops::PackTokens`, in two launches that each have a block for each sequence.
#pragma once
#include "operands/four_axes.cuh"

/// Combines both members over the block. A kernel calls it once.
template <class Combine>
DEVICE int2 across_block(int2 own, Combine combine) {
  __shared__ int2 parts[kThreads / 32];
  UNROLL
  for (int distance = 16; distance > 0; distance /= 2)
    own = combine(own, {__shfl_xor_sync(~0u, own.x, distance), __shfl_xor_sync(~0u, own.y, distance)});
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = own;
  __syncthreads();
  own = parts[0];
  UNROLL
  for (int warp = 1; warp < kThreads / 32; ++warp) own = combine(own, parts[warp]);
  return own;
}

/// Finds where each sequence's run begins and ends.
extern "C" __global__ void __launch_bounds__(kThreads) find_runs(const Parameters p) {
  const int batch = blockIdx.x;
  const auto join = [](int2 a, int2 b) { return b.x < b.y ? int2{min(a.x, b.x), max(a.y, b.y)} : a; };
  int2 run = {p.length, 0};
  await_inputs(p);
  for (int i = threadIdx.x; i < p.length; i += kThreads) {
    if (widen(*element(p.needed, {0, 0, batch, i}))) run = join(run, {i, i + 1});
  }
  p.for_each_mask([&](const auto& spans) {
    for (int i = threadIdx.x; i < spans.heads * spans.groups; i += kThreads) {
      const auto fields = load<8>(spans, {batch, i / spans.groups, i % spans.groups, 0});
      run = join(run, {fields.at[0], p.length - fields.at[1]});
      if (kHasLimits && fields.at[5] != 0) run = {0, p.length};
    }
  });
  run = across_block(run, join);
  if (run.y == 0) run = {0, min(p.length, 1)};
  if (threadIdx.x == 0) p.runs[batch] = {run.x / kAlignment * kAlignment, run.y};
}

extern "C" __global__ void __launch_bounds__(kThreads) place_runs(const Parameters p) {
  const int batch = blockIdx.x;
  await_inputs(p);
  int2 rows = {};  // Those of the sequences before this one, and those of all.
  for (int other = threadIdx.x; other < p.batches; other += kThreads) {
    const int2 run = p.runs[other];
    rows = {rows.x + (other < batch ? run.y - run.x : 0), rows.y + run.y - run.x};
  }
  rows = across_block(rows, [](int2 a, int2 b) { return int2{a.x + b.x, a.y + b.y}; });
  if (batch == 0 && threadIdx.x == 0) *p.padding.data = max(p.tokens - tiles_of(rows.y, kRowTile) * kRowTile, 0);
  if (batch >= p.batches) return;

  const int2 run = p.runs[batch];
  const int first_token = batch * p.length;
  if (threadIdx.x == 0)
    store<4>(p.segments, {0, 0, batch, 0}, {run.x, p.length - run.y, first_token + run.x - rows.x, 0});
  for (int i = threadIdx.x; i < p.length; i += kThreads) {
    const bool is_kept = i >= run.x && i < run.y;
    *element(p.places, {0, 0, batch, i}) = rows.x + (is_kept ? i - run.x : 0);
    if (is_kept) *element(p.sources, {0, 0, 0, rows.x + i - run.x}) = first_token + i;
    if (first_token + i >= rows.y) *element(p.sources, {0, 0, 0, first_token + i}) = 0;
  }
}
