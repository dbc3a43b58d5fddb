// FP32 functions of vectors, good to a few units in the last place and right at infinities and NaN.
// The polynomials are minimax fits on the stated ranges.
#if defined(CAMSHAFT_MATHS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_MATHS_INL_H
#undef CAMSHAFT_MATHS_INL_H
#else
#define CAMSHAFT_MATHS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cfloat>
#include <cmath>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

/// The highest power's coefficient comes first.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  V sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// Adding this rounds a small float to an integer n, and leaves n + 127 in the low bits.
constexpr float kRounder = 12582912.0F + 127;
constexpr float kLog2E = 1.44269504F;

/// 2 to the n, from n + kRounder, for n in [-126, 127]. For -127 it is zero.
HWY_INLINE V power_of_two(V rounded) { return hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(di, rounded))); }

/// exp(x - n ln 2), for the nearest n.
HWY_INLINE V exp_remainder(V x, V n) {
  const V r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return polynomial(r, 0.00139505218F, 0.00836890843F, 0.041666206F, 0.166665182F, 0.5F, 1.0F, 1.0F);
}

/// exp(x) for x up to 88. Below about -87.7 it is zero.
HWY_INLINE V bounded_exp(V x) {
  x = at_least(x, splat(-88));
  const V rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  return exp_remainder(x, rounded - splat(kRounder)) * power_of_two(rounded);
}

HWY_INLINE V exp(V x) {
  x = at_most(at_least(x, splat(-105)), splat(89));
  const V n = hn::MulAdd(x, splat(kLog2E), splat(kRounder)) - splat(kRounder);
  // Scaling in two halves reaches the subnormals and infinity.
  const V half = hn::MulAdd(n, splat(0.5F), splat(kRounder));
  const V other_half = n - (half - splat(kRounder)) + splat(kRounder);
  return exp_remainder(x, n) * power_of_two(half) * power_of_two(other_half);
}

/// 2 to the `fraction`, in [-1/2, 1/2].
HWY_INLINE V exp2_fraction(V fraction) {
  return polynomial(fraction, 0.00132647238F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F);
}

/// 1 + exp(-x). For x below -88.4 it is infinite.
HWY_INLINE V logistic_divisor(V x) {
  x = at_most(at_least(hn::Neg(x), splat(-88)), splat(89));
  const V rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  return hn::MulAdd(exp_remainder(x, rounded - splat(kRounder)), power_of_two(rounded), splat(1));
}

HWY_INLINE V sigmoid(V x) { return splat(1) / logistic_divisor(x); }
HWY_INLINE V gelu_tanh(V x) {
  return x / logistic_divisor(x * hn::MulAdd(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

HWY_INLINE V tanh(V x) {
  const V square = x * x;
  const V series = polynomial(square, -0.00572081236F, 0.0206537992F, -0.0537444279F, 0.133315012F, -0.333332837F);
  const V far = splat(1) - splat(2) / logistic_divisor(hn::Abs(x) * splat(-2));
  return hn::IfThenElse(square < splat(0.39F), hn::MulAdd(series * square, x, x), hn::CopySignToAbs(far, x));
}

/// The logarithm of the chance that a standard normal variable exceeds |x|, for |x| up to 6.
HWY_INLINE V log2_normal_tail(V x) {
  return polynomial(hn::Abs(x), -8.46886337e-07F, 1.49324296e-05F, -6.94608971e-05F, -0.000412572233F, 0.00740372995F,
                    -0.0527093858F, -0.459148258F, -1.15111053F, -1.0F);
}

/// That chance, to within 1e-7. From 6 on, and for NaN, it is zero.
HWY_INLINE V normal_tail(V x, V log2) {
  const V rounded = log2 + splat(kRounder);
  const V chance = exp2_fraction(log2 - (rounded - splat(kRounder))) * power_of_two(rounded);
  return hn::IfThenElseZero(hn::Abs(x) < splat(6), chance);
}

HWY_INLINE V gelu(V x, V log2_tail) {
  const V tail = normal_tail(x, log2_tail);
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE V erf(V x) {
  const V square = x * x;
  const V near = x * polynomial(square, 7.8891193e-05F, -0.000802084105F, 0.00518953521F, -0.0268544443F, 0.112836003F,
                                -0.37612626F, 1.12837911F);
  const V scaled = x * splat(1.41421356F);
  const V far = hn::MulAdd(normal_tail(scaled, log2_normal_tail(scaled)), splat(-2), splat(1));
  return hn::IfThenElse(square > splat(1), hn::CopySignToAbs(far, x), near);
}

HWY_INLINE V softplus(V x) { return at_least(x, splat(0)) + hn::Log1p(df, bounded_exp(hn::Neg(hn::Abs(x)))); }

/// `fast`, with the C library's answer in the lanes where `x` is outside [low, high].
HWY_INLINE V patched(V x, V fast, float low, float high, float (*exact)(float)) {
  if (HWY_LIKELY(hn::AllTrue(df, hn::And(x >= splat(low), x <= splat(high))))) return fast;
  float in[kLanes], out[kLanes];
  store(x, in);
  store(fast, out);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (!(in[i] >= low && in[i] <= high)) out[i] = exact(in[i]);
  }
  return load(out);
}

HWY_INLINE V log(V x) { return patched(x, hn::Log(df, x), FLT_MIN, FLT_MAX, ::logf); }
HWY_INLINE V sin(V x) { return patched(x, hn::Sin(df, x), -8192, 8192, ::sinf); }
HWY_INLINE V cos(V x) { return patched(x, hn::Cos(df, x), -8192, 8192, ::cosf); }

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();

#endif
