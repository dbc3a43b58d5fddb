#pragma once

#include "base/numeric.h"

namespace camshaft::core {

/// Measures how far a result is from the expected one, a piece at a time.
class Difference {
 public:
  /// Integers must be equal, unless they are `rounded`: 8-bit values made from floats, which may fall either way.
  explicit Difference(bool rounded = false) : rounded_(rounded) {}

  void add(DType dtype, const void* actual, const void* expected, size_t count);
  /// ||actual - expected|| / ||expected|| over the finite elements. Infinite if integers, NaNs or infinities differ.
  double relative() const;
  /// The largest error of one element, over its own size plus the root mean square: it shows one bad element in many.
  double worst() const;

 private:
  double error_ = 0, norm_ = 0, count_ = 0;
  double worst_error_ = 0, worst_size_ = 0;
  bool rounded_, mismatch_ = false;
};

/// The relative error that summing in another order, and rounding to `dtype`, can explain.
double rounding_allowance(DType dtype);

}  // namespace camshaft::core
