// `ops::PackTokens`, in two launches that each have a block for each sequence.
#pragma once
#include "operands/four_axes.cuh"

/// Combines some integers over the block. A kernel calls it once.
template <class Integers, class Combine>
DEVICE Integers across_block(Integers own, Combine combine) {
  __shared__ Integers parts[kThreads / 32];
  UNROLL
  for (int distance = 16; distance > 0; distance /= 2) {
    auto other = as<Vec<int, sizeof(Integers) / 4>>(own);
    UNROLL
    for (int& member : other.at) member = __shfl_xor_sync(~0u, member, distance);
    own = combine(own, as<Integers>(other));
  }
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

struct Counts {
  int rows_before, all_rows, longer_runs, unused;
};

extern "C" __global__ void __launch_bounds__(kThreads) place_runs(const Parameters p) {
  const int batch = blockIdx.x;
  await_inputs(p);
  const int2 run = batch < p.batches ? p.runs[batch] : int2{};
  Counts counts = {};
  for (int other = threadIdx.x; other < p.batches; other += kThreads) {
    const int rows = p.runs[other].y - p.runs[other].x;
    counts.rows_before += other < batch ? rows : 0;
    counts.all_rows += rows;
    counts.longer_runs += rows + (other < batch) > run.y - run.x;
  }
  counts = across_block(counts, [](Counts a, Counts b) {
    return Counts{a.rows_before + b.rows_before, a.all_rows + b.all_rows, a.longer_runs + b.longer_runs};
  });
  if (batch == 0 && threadIdx.x == 0)
    *p.padding.data = max(p.tokens - tiles_of(counts.all_rows, kRowTile) * kRowTile, 0);
  if (batch >= p.batches) return;

  const int first_token = batch * p.length;
  if (threadIdx.x == 0) {
    *element(p.segments, {0, 0, batch, 0}) = run.x;
    *element(p.segments, {0, 0, batch, 1}) = p.length - run.y;
    *element(p.segments, {0, 0, batch, 2}) = first_token + run.x - counts.rows_before;
    *element(p.segments, {0, 0, counts.longer_runs, 3}) = batch - counts.longer_runs;
  }
  for (int i = threadIdx.x; i < p.length; i += kThreads) {
    const bool is_kept = i >= run.x && i < run.y;
    const int row = counts.rows_before + (is_kept ? i - run.x : 0);
    *element(p.places, {0, 0, batch, i}) = row;
    if (is_kept) *element(p.sources, {0, 0, 0, row}) = first_token + i;
    if (first_token + i >= counts.all_rows) *element(p.sources, {0, 0, 0, first_token + i}) = 0;
  }
}
