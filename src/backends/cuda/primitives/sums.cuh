// Sums of very many terms. A plain FP32 sum drifts once it is thousands of times the size of each term.
#pragma once
#include "primitives/maths.cuh"

/// Kahan's sum, whose error does not grow with the number of terms. Integers are added plainly.
template <class T>
struct CompensatedSum {
  T value, lost;

  DEVICE void add(T x) {
    if constexpr (is_float<T>) {
      const T term = x + lost;
      const T total = value + term;
      const T error = term - (total - value);
      // An infinite total has a NaN error, which must not replace it.
      lost = is_finite(error) ? error : T(0);
      value = total;
    } else {
      value = op_add(value, x);
    }
  }
};

/// Compensated totals behind `N` accumulators. A kernel spills its accumulators here every so many terms, and restores
/// them at the end if it spilled. It lives in local memory, so that it costs the inner loop no registers.
template <class T, int N>
class SpilledSums {
 public:
  struct Unscaled {
    DEVICE T operator()(int) const { return T(1); }
  };

  /// Adds `sums` to what is held, and zeroes them. What was held for sum `i` is first multiplied by `factor(i)`.
  template <class Factor = Unscaled>
  DEVICE void spill(T* sums, bool is_first, Factor factor = {}) {
    // An index that the compiler cannot resolve is what keeps the array out of registers.
    ROLLED for (int i = 0; is_first && i < N; ++i) held_[i] = {};
    UNROLL
    for (int i = 0; i < N; ++i) {
      held_[i].value *= factor(i);
      held_[i].lost *= factor(i);
      held_[i].add(sums[i]);
      sums[i] = 0;
    }
  }

  template <class Factor = Unscaled>
  DEVICE void restore(T* sums, Factor factor = {}) const {
    UNROLL
    for (int i = 0; i < N; ++i) sums[i] += held_[i].value * factor(i);
  }

 private:
  CompensatedSum<T> held_[N];
};
