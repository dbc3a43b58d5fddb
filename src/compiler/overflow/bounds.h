// Interval arithmetic on a layer's values.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "runtime/program.h"

namespace camshaft::core {

/// Holds every value but NaN, in exact arithmetic. Either end may be infinite.
struct Bounds {
  double low = 0, high = 0;

  double magnitude() const { return std::max(-low, high); }
  Bounds joined(const Bounds& other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  Bounds clamped(double limit) const { return {std::clamp(low, -limit, limit), std::clamp(high, -limit, limit)}; }
};

/// Of the type's finite values.
Bounds bounds_of(DType dtype);
/// Of a constant's elements. They are infinite if it holds NaN.
Bounds bounds_of(const Tensor& tensor);
/// The same, with zero in place of each infinity and NaN.
Bounds finite_bounds_of(const Tensor& tensor);

/// What a product's constant operand says of its results.
struct Gain {
  /// No result is more than this times the other operand's largest magnitude.
  double most = 0;
  /// Each element of the other operand meets weights of both signs, so an infinity there gives infinities of both.
  bool has_both_signs = false;

  /// Allows for one result whose weights' magnitudes have this sum.
  void add(double sum) { most = std::isnan(sum) ? INFINITY : std::max(most, sum); }
};

/// For a product whose second operand is the constant `weights`.
Gain gain_of(const Problem& problem, const Tensor& weights);

/// Of the result of a problem's op, given its inputs'. `gain` is for a product with constant weights.
Bounds bounds_of(const Problem& problem, std::span<const Bounds> inputs, const Gain* gain);

/// Of one instruction that is no `load` or `acc`, given those before it, and before a cast to a float rounds it.
Bounds bounds_of(const Instruction& instruction, std::span<const Bounds> earlier);
/// Whether the instruction may give an infinity or NaN in exact arithmetic, or far enough from it in FP32.
bool is_singular(const Instruction& instruction, std::span<const Bounds> earlier);

}  // namespace camshaft::core
