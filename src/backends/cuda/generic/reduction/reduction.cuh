// Accumulates a `Statistic` of each row. Then it stores the total, or for Softmax and Norm, rescales the row by it.
//
// `lanes` threads share a row. With kAcross, neighbouring threads and a vector's elements take neighbouring rows.
// A long row is also shared among `parts` blocks: one launch writes each part's statistic, and the next, with kMerges,
// merges them in a fixed order. kLanes is zero where the sizes are dynamic, and each launch chooses `lanes` and
// `parts`.
#pragma once

constexpr int kRowsEach = kAcross ? kWidth : 1, kRun = kWidth / kRowsEach;
using Statistics = Statistic[kWidth];

DEVICE u32 lanes(const Parameters& p) { return kLanes > 0 ? kLanes : 1u << int(p.lane_bits); }
DEVICE u32 slots(const Parameters& p) { return kLanes > 0 ? kThreads / lanes(p) : kThreads >> int(p.lane_bits); }

DEVICE void clear(Statistics& statistics) {
  UNROLL
  for (Statistic& statistic : statistics) statistic = Statistic::none();
}

DEVICE void add_elements(Statistics& statistics, const Parameters& p, Index row, Index first, Index end, Index step) {
  constexpr int kInFlight = kWidth == 1 ? 8 : 4;
#pragma unroll kInFlight
  for (Index position = first; position < end; position += step) {
    const auto x = evaluate<kWidth>(p.in, {row, position});
    UNROLL
    for (int i = 0; i < kWidth; ++i) statistics[i].add(x.at[i], position + i % kRun);
  }
}

/// For a thread with so many elements that one running sum would drift.
DEVICE void add_in_batches(Statistics& statistics, const Parameters& p, Index row, Index first, Index step) {
  constexpr int kBatch = 128;
  ROLLED for (; first < Index(p.length); first += kBatch * step) {
    Statistics batch;
    clear(batch);
    add_elements(batch, p, row, first, min(first + kBatch * step, Index(p.length)), step);
    UNROLL
    for (int i = 0; i < kWidth; ++i) statistics[i].merge(batch[i]);
  }
}

DEVICE void merge_partials(Statistics& statistics, const Parameters& p, Index row, int lane) {
  for (int part = lane; part < int(p.partial_count); part += lanes(p)) {
    UNROLL
    for (int i = 0; i < kRowsEach; ++i) statistics[i].merge(p.partials[part * p.rows + row + i]);
  }
}

/// An all-reduce over the lanes of a row.
DEVICE void share(Statistics& statistics, const Parameters& p) {
  __shared__ Statistic exchange[kRowsEach][kThreads];
  constexpr int kUnrolled = kLanes > 0 ? 8 : 1;
#pragma unroll kUnrolled
  for (int distance = 1; distance < int(lanes(p)); distance *= 2) {
    const int mask = kAcross ? distance * slots(p) : distance;
    const int partner = threadIdx.x ^ mask;
    if (mask < 32) {
      UNROLL
      for (int i = 0; i < kRowsEach; ++i) statistics[i].merge(from_lane(statistics[i], partner % 32));
    } else {
      UNROLL
      for (int i = 0; i < kRowsEach; ++i) exchange[i][threadIdx.x] = statistics[i];
      __syncthreads();
      UNROLL
      for (int i = 0; i < kRowsEach; ++i) statistics[i].merge(exchange[i][partner]);
      __syncthreads();
    }
  }
}

template <class S, int... kRow>
DEVICE void store_results(const S* statistics, const Parameters& p, Index row, int lane, Index first, Index step,
                          Sequence<kRow...>) {
  if constexpr (S::kMaps) {
    const decltype(statistics[0].mapper(0, 0)) mappers[] = {statistics[kRow].mapper(p.length, p.epsilon)...};
    constexpr int kInFlight = kWidth == 1 ? 4 : 2;
#pragma unroll kInFlight
    for (Index position = first; position < Index(p.length); position += step) {
      auto x = evaluate<sizeof...(kRow) * kRun>(p.in, {row, position});
      UNROLL
      for (int i = 0; i < kWidth; ++i) x.at[i] = mappers[i / kRun](x.at[i]);
      store_result(p, {row, position}, x);
    }
  } else if (lane == 0) {
    using Total = decltype(statistics[0].total(0));
    store_result(p, {row}, Vec<Total, kRowsEach>{statistics[kRow].total(p.length)...});
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) reduction(const Parameters p) {
  begin_kernel();
  const int lane = kAcross ? threadIdx.x / slots(p) : threadIdx.x % lanes(p);
  const int slot = kAcross ? threadIdx.x % slots(p) : threadIdx.x / lanes(p);
  Index block = blockIdx.x;
  const Index part = p.parts.split(block);
  const Index row = (block * Index(slots(p)) + slot) * kRowsEach;
  const bool live = row < Index(p.rows);
  const Index first = (part * Index(lanes(p)) + lane) * kRun;
  const Index step = Index(p.parts.value) * Index(lanes(p)) * kRun;

  Statistics statistics;
  clear(statistics);
  if (live && kMerges) merge_partials(statistics, p, row, lane);
  if (live && !kMerges && kLong) add_in_batches(statistics, p, row, first, step);
  if (live && !kMerges && !kLong) add_elements(statistics, p, row, first, Index(p.length), step);
  UNROLL
  for (int i = 1; i < kRun; ++i) statistics[0].merge(statistics[i]);
  share(statistics, p);
  if (!live) return;

  if (!kMaySplit || (kLanes == 0 && p.parts.value == 1)) {
    store_results(statistics, p, row, lane, first, step, Indices<kRowsEach>{});
  } else if (lane == 0) {
    UNROLL
    for (int i = 0; i < kRowsEach; ++i) p.partials[part * p.rows + row + i] = statistics[i];
  }
}
