// Running sums and products along rows, and with kFindsTrue NonZero, which is a running count.
//
// `lanes` threads, which are one, a warp or the block, take one part of a row. Where there are several parts, a first
// launch with kTotalsOnly gives each part's total. kFixedLanes is zero where each launch chooses `lanes`.
#pragma once

using T = Parameters::in_type::Result;

DEVICE T combine(T x, T y) { return kProduct ? op_mul(x, y) : op_add(x, y); }

/// The sum or product of the elements so far.
struct Carry {
  CompensatedSum<T> total = {T(kProduct), T(0)};

  DEVICE void include(T x) {
    if (kProduct) total.value = op_mul(total.value, x);
    if (!kProduct) total.add(x);
  }
};

/// Gives the total of the lanes before this one, and sets `all` to that of every lane.
template <int kLanes>
DEVICE T scan_lanes(T x, T& all) {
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

/// `before` and `after` are the running totals on either side of the element.
template <class Arguments>
DEVICE void store_element(const Arguments& p, At at, T before, T after) {
  if constexpr (Arguments::kFindsTrue) {
    // True elements fill the result from the front with their positions, and false ones from the back with zeros.
    const bool is_true = after > before;
    const Index slot = is_true ? before : Index(p.length) - 1 - (at.in[1] - before);
    *element(p.positions, {0, slot}) = is_true ? at.in[1] : 0;
  } else {
    store_result(p, at, Vec<T, 1>{Arguments::kExclusive ? before : after});
  }
}

template <int kLanes, class Arguments>
DEVICE void scan_part(const Arguments& p) {
  const int lane = threadIdx.x % kLanes;
  Index row = Index(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
  const Index part = p.parts.split(row);
  const Index end = min((part + 1) * Index(p.part_length), Index(p.length));
  if (row >= Index(p.rows)) return;
  T* const totals = static_cast<T*>(p.totals) + row * p.parts.value;
  Carry carry;
  T all;
  for (Index first = 0; !kTotalsOnly && first < part; first += kLanes) {
    scan_lanes<kLanes>(first + lane < part ? totals[first + lane] : T(kProduct), all);
    carry.include(all);
  }
  for (Index first = part * Index(p.part_length); first < end; first += kLanes) {
    const At at = {row, first + lane};
    const T x = first + lane < end ? evaluate<1>(p.in, at).at[0] : T(kProduct);
    const T before = combine(carry.total.value, scan_lanes<kLanes>(x, all));
    if (!kTotalsOnly && first + lane < end) store_element(p, at, before, combine(before, x));
    carry.include(all);
  }
  if (lane != 0) return;
  if (kTotalsOnly) totals[part] = carry.total.value;
  if constexpr (Arguments::kFindsTrue && !kTotalsOnly) {
    if (part == p.parts.value - 1) *p.count.data = carry.total.value;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) scan(const Parameters p) {
  begin_kernel();
  const int lanes = kFixedLanes > 0 ? kFixedLanes : int(p.lanes);
  if (lanes == 1) scan_part<1>(p);
  if (lanes == 32) scan_part<32>(p);
  if (lanes == kThreads) scan_part<kThreads>(p);
}
