// Weights of kBits bits, and their scales. quantized/scale_table.cpp defines the constants, and makes the table.
//
// The weights stay as `ops::QuantizedMatMul` has them, and are read in chunks of 16 columns by 128 bytes. The table has
// a record for each chunk: its scales as [column % 8][unit][column / 8], and then any zero points in the same order.
#pragma once
#include "primitives/common.cuh"

constexpr int kWordSteps = 32 / kBits, kUnits = 1024 / kBits / kUnit;
constexpr int kScaleBytes = 16 * kUnits * sizeof(Scale);
constexpr int kRecordBytes = kScaleBytes + kHasZeroPoints * 16 * kUnits * sizeof(ZeroPoint);
constexpr int kMiddleStep = 1 << (kBits - 1);

/// Step `i` of a word, less the zero point. A step in the low bits of 2^23 needs no conversion instruction.
DEVICE f32 centred_step(u32 word, int i, f32 zero_point) {
  const f32 raised = as<f32>((word >> i * kBits & ((1 << kBits) - 1)) | 0x4b000000);
  return is_float<ZeroPoint> ? raised - 0x1p23f - zero_point : raised - (0x1p23f + zero_point);
}

/// (x & mask) | bits, as one instruction.
DEVICE u32 masked_or(u32 x, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

template <class T>
DEVICE u32 pair_fma(u32 x, u32 factor, u32 term) {
  if constexpr (is_same<T, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(factor), "r"(term));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(factor), "r"(term));
  }
  return x;
}

/// A word's steps less a whole zero point, exactly, as pairs of 16-bit floats. With 8 bits, pair i has steps 2i and
/// 2i + 1. With 4 it has steps i and i + 4.
template <class T>
DEVICE void centred_pairs(u32 (&pairs)[kWordSteps / 2], u32 word, u32 zero_point) {
  constexpr u32 kBoth = 0x10001, kHalfOne = 0x3c00 * kBoth, kBrainOne = 0x3f80 * kBoth;
  // FP16's 1024 and BF16's 128 have a last bit of 1.
  constexpr u32 kHalfBase = 0x6400 * kBoth, kBrainBase = 0x4300 * kBoth, kSigns = 0x8000 * kBoth;
  const u32 half_offset = (kHalfBase | kSigns) + zero_point * kBoth;
  UNROLL
  for (int i = 0; i < kWordSteps / 2; ++i) {
    if constexpr (is_same<T, f16> && kBits == 8) {
      pairs[i] = pair_fma<T>(__byte_perm(word, kHalfBase, 0x5150 + 0x202 * i), kHalfOne, half_offset);
    } else if constexpr (is_same<T, f16>) {
      // The high half of a byte is left where it is, and divided by 16 as -(64 + zero point) is added.
      const u32 raised = masked_or(word >> i / 2 * 8, (i % 2 == 0 ? 0xf : 0xf0) * kBoth, kHalfBase);
      pairs[i] = i % 2 == 0 ? pair_fma<T>(raised, kHalfOne, half_offset)
                            : pair_fma<T>(raised, 0x2c00 * kBoth, (0xd400 + 16 * zero_point) * kBoth);
    } else if constexpr (kBits == 8) {
      pairs[i] = __byte_perm(as<u32>(centred_step(word, 2 * i, f32(zero_point))),
                             as<u32>(centred_step(word, 2 * i + 1, f32(zero_point))), 0x7632);
    } else {
      const u32 raised = masked_or(word >> 4 * i, 0xf * kBoth, kBrainBase);
      pairs[i] = pair_fma<T>(raised, kBrainOne, (kBrainBase | kSigns) + (kHasZeroPoints ? 0 : kMiddleStep * kBoth));
      if (kHasZeroPoints) pairs[i] = pair_fma<T>(pairs[i], kBrainOne, (as<u32>(-f32(zero_point)) >> 16) * kBoth);
    }
  }
}
