// What Reduce, ArgReduce, Softmax and Norm accumulate for each row, where a row is the reduced axes.
//
// A statistic has `none`, `add` and `merge`. Then either `total` gives the row's one result, or `mapper` gives a
// function of each element.
#pragma once
#include "operands/grouped_axes.cuh"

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

/// Online softmax: the largest element, and the sum of exp(x - largest).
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

/// Welford's running mean and sum of squared deviations, which a large mean does not make inaccurate.
template <class T, bool kCenter>
struct Moments {
  static constexpr bool kMaps = true;
  T count, mean, squares;

  static DEVICE f32 reciprocal(f32 x) { return fast_reciprocal(x); }
  static DEVICE f64 reciprocal(f64 x) { return 1 / x; }
  static DEVICE Moments none() { return {}; }
  DEVICE void add(T x, Index) {
    const T deviation = x - mean;
    if (kCenter) {
      count += 1;
      mean += deviation * (count == 1 ? T(1) : reciprocal(count));
    }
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
