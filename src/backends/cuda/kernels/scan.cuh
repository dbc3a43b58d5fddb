// Running sums and products along rows, and NonZero, which is a running count.
#pragma once
#include "strided.cuh"

template <class Out, bool kExclusive>
struct RunningTotals {
  Out out;

  template <class T>
  DEVICE void element(At at, T before, T after, Index) const {
    out.store(at, Vec<T, 1>{kExclusive ? before : after});
  }
  template <class T>
  DEVICE void whole_row(T) const {}
};

/// True elements fill the result from the front with their positions, and false ones from the back with zeros.
template <class Positions, class Total>
struct TruePositions {
  Positions positions;
  Total total;

  DEVICE void element(At at, i64 before, i64 after, Index length) const {
    const Index position = at.in[1], slot = after > before ? before : length - 1 - (position - before);
    positions.store({0, slot}, {after > before ? position : 0});
  }
  DEVICE void whole_row(i64 count) const { total.store({}, {count}); }
};

/// `kLanes` threads, which are one, a warp or the block, take one part of a row. Where there are several parts, a first
/// launch with `kTotalsOnly` gives each part's total.
template <class In, class Out, bool kProduct, int kThreads, int kLanes, bool kTotalsOnly>
struct Scan {
  using T = typename In::Result;
  In in;
  Out out;
  T* totals;
  i64 rows, length, part_length;
  Divisor parts;

  static DEVICE T combine(T x, T y) { return kProduct ? op_mul(x, y) : op_add(x, y); }

  /// Gives the total of the lanes before this one, and sets `all` to that of every lane.
  static DEVICE T scan_lanes(T x, T& all) {
    const T none = T(kProduct);
    if constexpr (kLanes == 1) return all = x, none;
    const int lane = threadIdx.x % 32;
    UNROLL
    for (int distance = 1; distance < 32; distance *= 2) {
      const T earlier = from_lane(x, (lane - distance) & 31);
      if (lane >= distance) x = combine(earlier, x);
    }
    const T previous = from_lane(x, (lane - 1) & 31);
    T before = lane == 0 ? none : previous;
    all = from_lane(x, 31);
    if constexpr (kLanes > 32) {
      __shared__ T warps[kLanes / 32];
      warps[threadIdx.x / 32] = all;
      __syncthreads();
      all = none;
      UNROLL
      for (int warp = 0; warp < kLanes / 32; ++warp) {
        if (warp == threadIdx.x / 32) before = combine(all, before);
        all = combine(all, warps[warp]);
      }
      __syncthreads();
    }
    return before;
  }

  DEVICE void run() const {
    const int lane = threadIdx.x % kLanes;
    Index row = Index(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
    const Index part = parts.split(row), end = min((part + 1) * Index(part_length), Index(length));
    if (row >= Index(rows)) return;
    T carry = T(kProduct), all;
    for (Index first = 0; !kTotalsOnly && first < part; first += kLanes) {
      scan_lanes(first + lane < part ? totals[row * parts.value + first + lane] : T(kProduct), all);
      carry = combine(carry, all);
    }
    for (Index first = part * Index(part_length); first < end; first += kLanes) {
      const At at = {row, first + lane};
      const T x = first + lane < end ? in(at, Vec<int, 1>{}).at[0] : T(kProduct);
      const T before = combine(carry, scan_lanes(x, all));
      if (!kTotalsOnly && first + lane < end) out.element(at, before, combine(before, x), Index(length));
      carry = combine(carry, all);
    }
    if (lane != 0) return;
    if (kTotalsOnly) totals[row * parts.value + part] = carry;
    if (!kTotalsOnly && part == parts.value - 1) out.whole_row(carry);
  }
};
