// A stable sort of each row by 64-bit keys, on which TopK and Scatter stand.
#pragma once
#include "codegen/strided.cuh"

struct alignas(16) SortEntry {
  u64 key;
  i64 position;

  DEVICE bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// Keys that put the values of `In` in order, with NaN above infinity.
template <class In, bool kDescending>
struct ValueKeys {
  In in;

  DEVICE u64 operator()(At at) const {
    constexpr u64 kSign = 1ull << 63;
    const auto x = widen(in.load(at).at[0]);
    using T = Wide<typename In::Element>;
    u64 key = is_signed_integer<T> ? u64(x) ^ kSign : u64(x);
    if constexpr (is_float<T>) {
      const u64 bits = x == 0 ? 0 : as<u64>(f64(x));
      key = x != x ? ~0ull : bits & kSign ? ~bits : bits | kSign;
    }
    return kDescending ? ~key : key;
  }
};

/// Sorts runs of `run` entries, a power of two. A block holds two entries for each thread, so perhaps many short rows.
template <class Keys, int kThreads>
struct SortRuns {
  Keys keys;
  SortEntry* sorted;
  i64 rows, length;
  Divisor run_length, runs_in_row;

  DEVICE At locate(int slot) const {
    i64 row = i64(blockIdx.x) * (2 * kThreads) + slot;
    const i64 within = run_length.split(row), position = runs_in_row.split(row) * run_length.value + within;
    return {Index(row), Index(position)};
  }
  DEVICE bool exists(At at) const { return at.in[0] < rows && at.in[1] < length; }

  DEVICE void run() const {
    __shared__ SortEntry entries[2 * kThreads];
    for (int slot = threadIdx.x; slot < 2 * kThreads; slot += kThreads) {
      const At at = locate(slot);
      entries[slot] = {exists(at) ? keys(at) : ~0ull, at.in[1]};
    }
    // A bitonic network whose first step for each size compares mirrored entries, so that all runs ascend.
    for (int size = 2; size <= int(run_length.value); size *= 2) {
      for (int gap = size / 2; gap > 0; gap /= 2) {
        __syncthreads();
        const int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1)),
                  high = gap == size / 2 ? low ^ (size - 1) : low + gap;
        const SortEntry a = entries[low], b = entries[high];
        if (b < a) entries[low] = b, entries[high] = a;
      }
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < 2 * kThreads; slot += kThreads) {
      const At at = locate(slot);
      if (exists(at)) sorted[at.in[0] * length + at.in[1]] = entries[slot];
    }
  }
};

/// Merges pairs of runs: each entry finds its rank in the other run. Only the first `kept` of a run matter.
struct MergeRuns {
  SortEntry *from, *to;
  i64 count, run_length, kept;
  Divisor length;

  DEVICE void run() const {
    i64 row = thread_number();
    if (row >= count) return;
    const i64 position = length.split(row), within = position & (run_length - 1);
    if (within >= kept) return;
    const SortEntry* entries = from + row * length.value;
    const SortEntry entry = entries[position];
    const i64 other = (position - within) ^ run_length;
    i64 low = 0, high = min(min(run_length, kept), length.value - other);
    while (low < high) {
      const i64 middle = (low + high) / 2;
      if (entries[other + middle] < entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (within + low < kept) to[row * length.value + (position & ~(2 * run_length - 1)) + within + low] = entry;
  }
};

template <class In, class Values, class Positions>
struct TakeSorted {
  SortEntry* sorted;
  In in;
  Values values;
  Positions positions;
  i64 count, length;
  Divisor kept;

  DEVICE void run() const {
    Index row = thread_number();
    if (row >= Index(count)) return;
    const Index rank = kept.split(row), position = sorted[row * length + rank].position;
    values.store({row, rank}, in.load({row, position}));
    positions.store({row, rank}, {position});
  }
};
