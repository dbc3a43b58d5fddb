// Running sums and products along rows, and NonZero, which is a running count.
#pragma once
#include "codegen/strided.cuh"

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

/// The sum or product of the elements so far.
template <class T, bool kProduct>
struct Carry {
  CompensatedSum<T> total = {T(kProduct), T(0)};

  DEVICE T value() const { return total.value; }
  DEVICE void include(T x) {
    if constexpr (kProduct) {
      total.value = op_mul(total.value, x);
    } else {
      total.add(x);
    }
  }
};

/// `lanes` threads, which are one, a warp or the block, take one part of a row. Where there are several parts, a first
/// launch with `kTotalsOnly` gives each part's total. `kFixedLanes` is zero where each launch chooses `lanes`.
template <class In, class Out, bool kProduct, int kThreads, int kFixedLanes, bool kTotalsOnly>
struct Scan {
  using T = typename In::Result;
  In in;
  Out out;
  T* totals;
  i64 rows, length, part_length, lanes;
  Divisor parts;

  static DEVICE T combine(T x, T y) { return kProduct ? op_mul(x, y) : op_add(x, y); }

  /// Gives the total of the lanes before this one, and sets `all` to that of every lane.
  template <int kLanes>
  static DEVICE T scan_lanes(T x, T& all) {
    const T none = T(kProduct);
    all = x;
    if constexpr (kLanes == 1) return none;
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

  template <int kLanes>
  DEVICE void scan_part() const {
    const int lane = threadIdx.x % kLanes;
    Index row = Index(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
    const Index part = parts.split(row);
    const Index end = min((part + 1) * Index(part_length), Index(length));
    if (row >= Index(rows)) return;
    Carry<T, kProduct> carry;
    T all;
    for (Index first = 0; !kTotalsOnly && first < part; first += kLanes) {
      scan_lanes<kLanes>(first + lane < part ? totals[row * parts.value + first + lane] : T(kProduct), all);
      carry.include(all);
    }
    for (Index first = part * Index(part_length); first < end; first += kLanes) {
      const At at = {row, first + lane};
      const T x = first + lane < end ? in(at, Vec<int, 1>{}).at[0] : T(kProduct);
      const T before = combine(carry.value(), scan_lanes<kLanes>(x, all));
      if (!kTotalsOnly && first + lane < end) out.element(at, before, combine(before, x), Index(length));
      carry.include(all);
    }
    if (lane != 0) return;
    if (kTotalsOnly) totals[row * parts.value + part] = carry.value();
    if (!kTotalsOnly && part == parts.value - 1) out.whole_row(carry.value());
  }

  DEVICE void run() const {
    if constexpr (kFixedLanes > 0) {
      scan_part<kFixedLanes>();
    } else if (lanes == 1) {
      scan_part<1>();
    } else if (lanes == 32) {
      scan_part<32>();
    } else {
      scan_part<kThreads>();
    }
  }
};
