// Reduce, ArgReduce, Softmax and Norm. Each gathers a statistic of every row, where a row is the reduced axes.
//
// A statistic has `none`, `add` and `merge`. Then either `total` gives the row's one result, or `mapper` gives a
// function of each element.
#pragma once
#include "codegen/strided.cuh"

enum ReduceKind { kSum, kMean, kProduct, kMin, kMax };

template <class T, ReduceKind kKind>
struct Fold {
  static constexpr bool kMaps = false;
  using Acc = Choose<is_float<T> || kKind != kMean, T, Choose<is_signed_integer<T>, i64, u64>>;
  Acc value;

  static DEVICE Fold none() {
    return {kKind == kMin ? highest<Acc>() : kKind == kMax ? lowest<Acc>() : Acc(kKind == kProduct)};
  }
  DEVICE void add(T x, Index) { merge({Acc(x)}); }
  DEVICE void merge(const Fold& other) {
    if (kKind == kSum || kKind == kMean) value = op_add(value, other.value);
    if (kKind == kProduct) value = op_mul(value, other.value);
    if (kKind == kMin) value = op_min(value, other.value);
    if (kKind == kMax) value = op_max(value, other.value);
  }
  DEVICE T total(Index length) const {
    if constexpr (kKind == kMean) return T(op_div(value, Acc(length)));
    return T(value);
  }
};

template <class T, bool kLargest, bool kLast>
struct Extreme {
  static constexpr bool kMaps = false;
  T value;
  Index position;

  static DEVICE Extreme none() { return {T(0), -1}; }
  static DEVICE bool beats(T x, T y) { return y == y && (x != x || (kLargest ? x > y : x < y)); }
  DEVICE void add(T x, Index at) { merge({x, at}); }
  DEVICE void merge(const Extreme& other) {
    const bool wins_tie = !beats(value, other.value) && (other.position > position) == kLast;
    if (other.position >= 0 && (position < 0 || beats(other.value, value) || wins_tie)) *this = other;
  }
  DEVICE i64 total(Index) const { return max(position, Index(0)); }
};

/// The largest element, and the sum of exp(x - largest).
template <class T, bool kLog, bool kFast>
struct Exponentials {
  static constexpr bool kMaps = true;
  T largest, sum;

  static DEVICE T exp(T x) {
    if constexpr (kFast) return fast_exp(x);
    return op_exp(x);
  }
  static DEVICE Exponentials none() { return {lowest<T>(), T(0)}; }
  DEVICE void add(T x, Index) { merge({x, T(1)}); }
  DEVICE void merge(const Exponentials& other) {
    const T scale = other.largest == lowest<T>() ? T(0) : exp(-op_abs(other.largest - largest));
    sum = other.largest > largest ? sum * scale + other.sum : sum + other.sum * scale;
    largest = op_max(largest, other.largest);
  }
  DEVICE auto mapper(Index, f64) const {
    const T whole = sum + (largest - largest), shift = largest;  // An infinity makes the whole row NaN.
    const T factor = kLog ? op_log(whole) : T(1) / whole;
    return [=](T x) { return kLog ? x - shift - factor : exp(x - shift) * factor; };
  }
};

/// The mean and the squared deviations from it, updated so that a large mean cancels nothing.
template <class T, bool kCenter>
struct Moments {
  static constexpr bool kMaps = true;
  T count, mean, squares;

  static DEVICE f32 reciprocal(f32 x) { return fast_reciprocal(x); }
  static DEVICE f64 reciprocal(f64 x) { return 1 / x; }
  static DEVICE Moments none() { return {}; }
  DEVICE void add(T x, Index) {
    const T deviation = x - mean;
    if (kCenter) count += 1, mean += deviation * (count == 1 ? T(1) : reciprocal(count));
    squares += deviation * (x - mean);
  }
  DEVICE void merge(const Moments& other) {
    squares += other.squares;
    if (!kCenter || other.count == 0) return;
    const T gap = other.mean - mean, share = count == 0 ? T(1) : other.count * reciprocal(count + other.count);
    squares += gap * count * gap * share;
    mean += gap * share;
    count += other.count;
  }
  DEVICE auto mapper(Index length, f64 epsilon) const {
    const T scale = op_rsqrt(squares / T(length) + T(epsilon)), shift = mean;
    return [=](T x) { return (x - shift) * scale; };
  }
};

/// A long row is shared among blocks: one launch writes each part's statistic, and the next merges them in fixed order.
enum Stage { kWhole, kFirstOfTwo, kSecondOfTwo };

/// `lanes` threads share a row. With `kAcross`, neighbouring threads and a vector's elements take neighbouring rows.
/// `kLanes` is zero where the sizes are dynamic, and then each launch chooses `lanes` and `parts` for them.
/// With `kLong`, a thread may have so many elements that it must gather them in batches.
template <class In, class Out, class Statistic, int kThreads, int kLanes, int kWidth, bool kAcross, bool kLong,
          Stage kStage>
struct Reduction {
  static constexpr int kRowsEach = kAcross ? kWidth : 1, kRun = kWidth / kRowsEach;
  In in;
  Out out;
  Statistic* partials;
  i64 rows, length, partial_count, lane_bits;
  Divisor parts;
  f64 epsilon;

  DEVICE u32 lanes() const { return kLanes > 0 ? kLanes : 1u << int(lane_bits); }
  DEVICE u32 slots() const { return kLanes > 0 ? kThreads / lanes() : kThreads >> int(lane_bits); }

  DEVICE void run() const {
    const int lane = kAcross ? threadIdx.x / slots() : threadIdx.x % lanes();
    const int slot = kAcross ? threadIdx.x % slots() : threadIdx.x / lanes();
    Index block = blockIdx.x;
    const Index part = parts.split(block);
    const Index row = (block * Index(slots()) + slot) * kRowsEach;
    const bool live = row < Index(rows);
    const Index first = (part * Index(lanes()) + lane) * kRun;
    const Index step = Index(parts.value) * Index(lanes()) * kRun;

    Statistic statistics[kWidth];
    UNROLL
    for (Statistic& statistic : statistics) statistic = Statistic::none();
    if (live) gather(statistics, row, lane, first, step);
    UNROLL
    for (int e = 1; e < kRun; ++e) statistics[0].merge(statistics[e]);
    share(statistics);
    if (!live) return;

    if (kStage == kFirstOfTwo && (kLanes > 0 || parts.value > 1)) {
      UNROLL
      for (int e = 0; e < kRowsEach; ++e) {
        if (lane == 0) partials[part * rows + row + e] = statistics[e];
      }
    } else if constexpr (Statistic::kMaps) {
      map(statistics, row, first, step, Indices<kRowsEach>{});
    } else {
      Vec<decltype(statistics[0].total(0)), kRowsEach> totals;
      UNROLL
      for (int e = 0; e < kRowsEach; ++e) totals.at[e] = statistics[e].total(length);
      if (lane == 0) out.store({row}, totals);
    }
  }

  DEVICE void gather(Statistic (&statistics)[kWidth], Index row, int lane, Index first, Index step) const {
    if constexpr (kStage == kSecondOfTwo) {
      for (int part = lane; part < int(partial_count); part += lanes()) {
        UNROLL
        for (int e = 0; e < kRowsEach; ++e) statistics[e].merge(partials[part * rows + row + e]);
      }
    } else if constexpr (kLong) {
      constexpr int kBatch = 128;
      ROLLED for (; first < Index(length); first += kBatch * step) {
        Statistic batch[kWidth];
        UNROLL
        for (Statistic& statistic : batch) statistic = Statistic::none();
        add_elements(batch, row, first, min(first + kBatch * step, Index(length)), step);
        UNROLL
        for (int e = 0; e < kWidth; ++e) statistics[e].merge(batch[e]);
      }
    } else {
      add_elements(statistics, row, first, Index(length), step);
    }
  }

  DEVICE void add_elements(Statistic (&statistics)[kWidth], Index row, Index first, Index end, Index step) const {
    constexpr int kInFlight = kWidth == 1 ? 8 : 4;
#pragma unroll kInFlight
    for (Index position = first; position < end; position += step) {
      const auto x = in({row, position}, Vec<int, kWidth>{});
      UNROLL
      for (int e = 0; e < kWidth; ++e) statistics[e].add(x.at[e], position + e % kRun);
    }
  }

  /// Leaves every lane with the statistics of all.
  DEVICE void share(Statistic (&statistics)[kWidth]) const {
    __shared__ Statistic exchange[kRowsEach][kThreads];
    constexpr int kUnrolled = kLanes > 0 ? 8 : 1;
#pragma unroll kUnrolled
    for (int distance = 1; distance < int(lanes()); distance *= 2) {
      const int mask = kAcross ? distance * slots() : distance;
      const int partner = threadIdx.x ^ mask;
      if (mask < 32) {
        UNROLL
        for (int e = 0; e < kRowsEach; ++e) statistics[e].merge(from_lane(statistics[e], partner % 32));
      } else {
        UNROLL
        for (int e = 0; e < kRowsEach; ++e) exchange[e][threadIdx.x] = statistics[e];
        __syncthreads();
        UNROLL
        for (int e = 0; e < kRowsEach; ++e) statistics[e].merge(exchange[e][partner]);
        __syncthreads();
      }
    }
  }

  template <int... kRow>
  DEVICE void map(const Statistic (&statistics)[kWidth], Index row, Index first, Index step, Sequence<kRow...>) const {
    const decltype(statistics[0].mapper(0, 0)) mappers[] = {statistics[kRow].mapper(length, epsilon)...};
    constexpr int kInFlight = kWidth == 1 ? 4 : 2;
#pragma unroll kInFlight
    for (Index position = first; position < Index(length); position += step) {
      auto x = in({row, position}, Vec<int, kWidth>{});
      UNROLL
      for (int e = 0; e < kWidth; ++e) x.at[e] = mappers[e / kRun](x.at[e]);
      out.store({row, position}, x);
    }
  }
};
