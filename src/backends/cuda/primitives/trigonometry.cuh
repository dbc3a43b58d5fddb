// Sine, cosine and tangent in FP32 alone. The library's own hold FP64 instructions, for reducing large angles.
#pragma once
#include "primitives/types.cuh"

/// The binary fraction 1 / (2 pi), after a word of zeros.
__device__ const u32 kTurnsPerRadian[] = {0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                          0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea};

/// The magnitude of an angle, less its whole turns.
struct ReducedAngle {
  u32 quadrant;
  /// What is left, in half turns, from -1/4 to 1/4.
  f32 rest;

  /// Payne and Hanek's method: the bits of the constant that could only add whole turns are skipped.
  DEVICE explicit ReducedAngle(f32 x) : quadrant(0), rest(fabsf(x) * 0.318309886f) {
    if (!(fabsf(x) >= 0.5f)) return;
    const u32 mantissa = (as<u32>(x) & 0x7fffff) | 0x800000;
    const u32 first_bit = (as<u32>(x) >> 23 & 0xff) - 118;
    const u32* const words = kTurnsPerRadian + first_bit / 32;
    const auto part = [&](int i) { return u64(mantissa) * __funnelshift_l(words[i + 1], words[i], first_bit); };
    const u64 turns = (part(0) << 32) + part(1) + (part(2) >> 32);
    quadrant = u32((turns + (u64(1) << 61)) >> 62);
    const u64 left = turns - (u64(quadrant) << 62);
    // The last term makes it NaN for an infinite angle.
    rest = fmaf(f32(i32(left >> 32)), 0x1p-31f, f32(u32(left)) * 0x1p-63f) + (x - x);
  }

  /// Of the angle plus some right angles.
  DEVICE f32 sine(u32 right_angles = 0) const {
    const u32 total = quadrant + right_angles;
    const f32 value = total % 2 == 0 ? sinpif(rest) : cospif(rest);
    return total % 4 < 2 ? value : -value;
  }
};

DEVICE f32 op_sin(f32 x) { return ReducedAngle(x).sine() * copysignf(1, x); }
DEVICE f32 op_cos(f32 x) { return ReducedAngle(x).sine(1); }
DEVICE f32 op_tan(f32 x) { return op_sin(x) / op_cos(x); }
DEVICE f64 op_sin(f64 x) { return sin(x); }
DEVICE f64 op_cos(f64 x) { return cos(x); }
DEVICE f64 op_tan(f64 x) { return tan(x); }
