// FP32 products on tensor cores, at FP32's accuracy. Each operand is the sum of a high and a low TF32 part, and
//
//   a b = a_low b_high + a_high b_low + a_high b_high
//
// to within 2^-22. Tensor cores truncate as they accumulate, so a kernel takes the terms in that order, smallest first,
// and adds up short partial sums with ordinary additions. The host includes this file too, to split weights.
#pragma once

/// The largest TF32 number. A high part is clamped to it, so an infinity or NaN lies wholly in the low part. There it
/// meets only the other operand's high part, and never a low part that is zero or of the other sign.
constexpr float kLargestTf32 = 0x1.ffcp127f;
/// Low parts are kept this many times too large, or those of small numbers would lose their digits below TF32's range.
/// A kernel scales the sum of the first two terms back. Any larger, and that sum could overflow where a b does not.
constexpr float kLowPartScale = 0x1p10f;
constexpr unsigned kHalfOfTf32Step = 0x1000, kTf32Bits = 0xffffe000;

#ifdef __CUDACC__
/// The bits of both parts. Tensor cores drop what the low one has beyond TF32.
DEVICE void split_fp32(u32 bits, u32& high, u32& low) {
  const f32 x = as<f32>(bits);
  high = (as<u32>(fminf(fmaxf(x, -kLargestTf32), kLargestTf32)) + kHalfOfTf32Step) & kTf32Bits;
  low = as<u32>((x - as<f32>(high)) * kLowPartScale);
}

/// One operand of a tensor-core instruction.
struct SplitFragment {
  u32 high[4], low[4];

  DEVICE void set(const u32 (&whole)[4]) {
    UNROLL
    for (int i = 0; i < 4; ++i) split_fp32(whole[i], high[i], low[i]);
  }
};
#endif
