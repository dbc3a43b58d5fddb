// One function for each opcode, on wide types. ir/expr.h says what they mean.
#pragma once
#include "primitives/trigonometry.cuh"
#include "primitives/types.cuh"

/// The type in which sums and products of `T` wrap rather than overflow.
template <class T>
using Wrapping = Choose<is_float<T>, T, Choose<sizeof(T) == 8, u64, u32>>;

// clang-format off
#define UNARY(name, result) template <class T> DEVICE T op_##name(T x) { return T(result); }
#define BINARY(name, result) template <class T> DEVICE T op_##name(T x, T y) { return T(result); }
#define LIBRARY(name, function) \
  DEVICE f32 op_##name(f32 x) { return function##f(x); } \
  DEVICE f64 op_##name(f64 x) { return function(x); }

template <class T> DEVICE T op_select(bool condition, T x, T y) { return condition ? x : y; }
template <class T> DEVICE bool op_equal(T x, T y) { return x == y; }
template <class T> DEVICE bool op_less(T x, T y) { return x < y; }
template <class T> DEVICE bool op_less_equal(T x, T y) { return x <= y; }
template <class T> DEVICE bool is_finite(T x) { return x > lowest<T>() && x < highest<T>(); }
template <class T> DEVICE bool op_is_nan(T x) { return x != x; }
template <class T> DEVICE bool op_is_inf(T x) { return is_float<T> && (x == highest<T>() || x == lowest<T>()); }

BINARY(add, Wrapping<T>(x) + Wrapping<T>(y))
BINARY(sub, Wrapping<T>(x) - Wrapping<T>(y))
BINARY(mul, Wrapping<T>(x) * Wrapping<T>(y))
BINARY(min, x < y || x != x ? x : y)
BINARY(max, x > y || x != x ? x : y)
UNARY(neg, -Wrapping<T>(x))
UNARY(abs, x < T(0) ? op_neg(x) : x)
UNARY(sign, x > T(0) ? T(1) : x < T(0) ? T(-1) : x)
DEVICE f32 op_abs(f32 x) { return fabsf(x); }
DEVICE f64 op_abs(f64 x) { return fabs(x); }
#if CAMSHAFT_ARCH >= 800
DEVICE f32 op_min(f32 x, f32 y) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }
DEVICE f32 op_max(f32 x, f32 y) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }
#endif
UNARY(relu, op_max(x, T(0)))

BINARY(div, y == T(0) ? T(0) : is_signed_integer<T> && y == T(-1) ? op_neg(x) : T(x / y))
BINARY(rem, y == T(0) || (is_signed_integer<T> && y == T(-1)) ? T(0) : T(x % y))
DEVICE f32 op_div(f32 x, f32 y) { return x / y; }
DEVICE f64 op_div(f64 x, f64 y) { return x / y; }
DEVICE f32 op_rem(f32 x, f32 y) { return fmodf(x, y); }
DEVICE f64 op_rem(f64 x, f64 y) { return fmod(x, y); }
DEVICE f32 op_pow(f32 x, f32 y) { return powf(x, y); }
DEVICE f64 op_pow(f64 x, f64 y) { return pow(x, y); }

BINARY(bit_and, x & y)
BINARY(bit_or, x | y)
BINARY(bit_xor, x ^ y)
UNARY(bit_not, ~x)
DEVICE bool op_bit_not(bool x) { return !x; }
BINARY(shift_left, u64(y) >= 8 * sizeof(T) ? 0 : Wrapping<T>(x) << y)
BINARY(shift_right, u64(y) >= 8 * sizeof(T) ? (x < T(0) ? T(-1) : T(0)) : T(x >> y))

LIBRARY(floor, floor) LIBRARY(ceil, ceil) LIBRARY(round, rint) LIBRARY(sqrt, sqrt) LIBRARY(rsqrt, rsqrt)
LIBRARY(exp, exp) LIBRARY(log, log) LIBRARY(log1p, log1p) LIBRARY(erf, erf) LIBRARY(erfc, erfc)
LIBRARY(asin, asin) LIBRARY(acos, acos) LIBRARY(atan, atan)
LIBRARY(sinh, sinh) LIBRARY(cosh, cosh) LIBRARY(tanh, tanh)
LIBRARY(asinh, asinh) LIBRARY(acosh, acosh) LIBRARY(atanh, atanh)

UNARY(sigmoid, T(1) / (T(1) + op_exp(-x)))
UNARY(silu, x / (T(1) + op_exp(-x)))
UNARY(softplus, op_relu(x) + op_log1p(op_exp(-op_abs(x))))
UNARY(gelu, T(0.5) * x * (T(1) + op_erf(x * T(0.70710678118654752))))
UNARY(gelu_tanh, T(0.5) * x * (T(1) + op_tanh(T(0.79788456080286536) * (x + T(0.044715) * x * x * x))))
#undef UNARY
#undef BINARY
#undef LIBRARY
    // clang-format on

    template <class T>
    DEVICE T op_mod(T x, T y) {
  const T remainder = op_rem(x, y);
  if (remainder == T(0)) return y < T(0) ? -T(0) : T(0);
  return (remainder < T(0)) != (y < T(0)) ? op_add(remainder, y) : remainder;
}

/// Products that are rounded before anything is added to them, as on the CPU.
DEVICE f32 unfused_mul(f32 x, f32 y) { return __fmul_rn(x, y); }
DEVICE f64 unfused_mul(f64 x, f64 y) { return __dmul_rn(x, y); }

/// A negative power is the truncated reciprocal.
template <class T>
DEVICE T op_pow(T x, T y) {
  if (y < T(0)) return x == T(1) || x == T(-1) ? (y & 1 ? x : T(1)) : T(0);
  T result = 1;
  for (; y != T(0); y >>= 1, x = op_mul(x, x)) {
    if (y & 1) result = op_mul(result, x);
  }
  return result;
}

// The approximate forms, for results that are stored in 16 bits or fewer.

constexpr f32 kLog2E = 1.4426950408889634f;

#define APPROXIMATE(name, instruction)         \
  DEVICE f32 fast_##name(f32 x) {              \
    asm(instruction ".f32 %0, %0;" : "+f"(x)); \
    return x;                                  \
  }
APPROXIMATE(exp2, "ex2.approx.ftz")
APPROXIMATE(reciprocal, "rcp.approx.ftz")
APPROXIMATE(sqrt, "sqrt.approx")
APPROXIMATE(rsqrt, "rsqrt.approx")
#if CAMSHAFT_ARCH >= 750
APPROXIMATE(tanh, "tanh.approx")
#else
DEVICE f32 fast_tanh(f32 x) { return tanhf(x); }
#endif
#undef APPROXIMATE

DEVICE f32 fast_div(f32 x, f32 y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
DEVICE f32 fast_exp(f32 x) { return fast_exp2(x * kLog2E); }
// Not through tanh, whose absolute error would swamp small probabilities.
DEVICE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1.f + fast_exp(-x)); }
DEVICE f32 fast_silu(f32 x) {
  const f32 half = 0.5f * x;
  return fmaf(half, fast_tanh(half), half);
}
DEVICE f32 fast_gelu_tanh(f32 x) {
  const f32 half = 0.5f * x;
  return fmaf(half, fast_tanh(x * fmaf(x * x, 0.0356774081f, 0.7978845608f)), half);
}
/// The same form, with constants fitted to the error function.
DEVICE f32 fast_gelu(f32 x) {
  const f32 half = 0.5f * x;
  return fmaf(half, fast_tanh(x * fmaf(x * x, 0.0347009f, 0.8001571f)), half);
}
