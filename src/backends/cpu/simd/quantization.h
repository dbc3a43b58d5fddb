#pragma once

#include <cmath>
#include <cstdint>

#include "camshaft/tensor.h"

namespace camshaft::core::cpu {

/// A 4-byte operand that is the same in every row.
struct ByColumn {
  float all = 0;
  /// If it is set, it stands in for `all`.
  const float* values = nullptr;
};

/// A clamp, and then for a byte `type`, rounding and adding the zero point. The clamp keeps that within the type.
struct Rounding {
  float low = -INFINITY, high = INFINITY;
  DType type = DType::f32;
  float zero_point = 0;
  /// If it is set, the steps become FP32 again: times `size`, plus `shift`.
  bool widens = false;
  float size = 1, shift = -0.0F;

  bool gives_bytes() const { return type != DType::f32 && !widens; }
};

/// The maths after a product of, or between, 8-bit tensors, step by step, which rounds just as an `Expr` of those steps
/// does. Pitches count elements.
struct Requantization {
  const void* sums = nullptr;
  int64_t sums_pitch = 0, rows = 0, columns = 0;
  /// The sums are FP32 unless this is set. Only int32 ones take the next three, which are int32 too.
  bool has_integer_sums = true;
  ByColumn added, also_added, subtracted;
  ByColumn factor = {1};
  const float* row_factors = nullptr;
  int64_t row_factor_pitch = 0;
  ByColumn shift = {-0.0F};
  /// With a byte type, the value is quantised here and widened again, as in a model with Q/DQ nodes.
  Rounding inner;
  /// A ReLU is a clamp. A gate gives x * clamp(x * slope + offset, 0, 1), as a hard swish does.
  enum class Activation : uint8_t { none, clamp, gate } activation = Activation::none;
  Rounding clamp;
  float gate_slope = 1, gate_offset = 0;
  /// These follow an activation.
  ByColumn late_factor = {1}, late_shift = {-0.0F};
  const void* residual = nullptr;
  int64_t residual_pitch = 0;
  DType residual_type = DType::f32;
  ByColumn residual_factor = {1};
  Rounding last;
  /// It may be `sums`.
  void* out = nullptr;
  int64_t out_pitch = 0;
};

/// `Windows`, of at least a vector of bytes.
struct ByteWindows {
  const uint8_t* const* pixels;
  int64_t count, channels, repeats, advance;
  uint8_t* out;
  int64_t out_pitch;
  bool is_signed;
};

struct QuantizationLoops {
  /// Multiplies a row by its `factors`, if any, and rotates it as `ops::QuantizeRows` does.
  /// Returns the largest magnitude, which is not finite if any element is not.
  float (*rotate_row)(float* row, const float* factors, int64_t count, int64_t block);
  /// Stores each element times `factor`, rounded. All of those are finite and within int8's range.
  void (*store_steps)(const float* row, float factor, int8_t* steps, int64_t count);
  void (*requantize)(const Requantization&);
  /// Max pooling.
  void (*pool_bytes)(const ByteWindows&);
  /// The largest or smallest of at least one element, or NaN if any is.
  float (*extreme)(const float* x, int64_t count, bool largest);
};

}  // namespace camshaft::core::cpu
