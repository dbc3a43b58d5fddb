// The warp-wide tensor-core instructions of capability 7.5 and later.
//
// Lane l of a 16x8 accumulator holds rows l / 4 (elements 0 and 1) and l / 4 + 8 (2 and 3), at columns 2 * (l % 4) and
// the next. Rounded in pairs, two neighbouring accumulators are the 16x16 A operand of another MMA.
#pragma once
#include "primitives/shared_copies.cuh"

/// acc += a b, for a 16-row `a` and an 8-column `b` of 16-bit floats with 16 bytes of K.
template <class Type>
DEVICE void warp_mma_half(f32 (&acc)[4], u32 a0, u32 a1, u32 b) {
#define MMA(types)                                                                                             \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." types ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                                 \
      : "r"(a0), "r"(a1), "r"(b))
  if constexpr (is_same<Type, f16>) MMA("f16.f16");
  if constexpr (is_same<Type, bf16>) MMA("bf16.bf16");
#undef MMA
}

/// The same with 32 bytes of K, for any float type. FP32 operands are read as TF32.
template <class Type, class = Type>
DEVICE void warp_mma(f32 (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(sums, shape_and_types)                                                                               \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (CAMSHAFT_ARCH < 800) {
    warp_mma_half<Type>(acc, a[0], a[1], b0);
    warp_mma_half<Type>(acc, a[2], a[3], b1);
  } else if constexpr (is_same<Type, f16>) {
    MMA(acc, "m16n8k16.row.col.f32.f16.f16");
  } else if constexpr (is_same<Type, bf16>) {
    MMA(acc, "m16n8k16.row.col.f32.bf16.bf16");
  } else if constexpr (is_same<Type, f8e4m3>) {
    // FP8 tensor cores keep fewer bits of a running sum than FP32 has, so it is kept outside them.
    f32 part[4] = {};
    MMA(part, "m16n8k32.row.col.f32.e4m3.e4m3");
    UNROLL
    for (int i = 0; i < 4; ++i) acc[i] += part[i];
  } else {
    MMA(acc, "m16n8k8.row.col.f32.tf32.tf32");
  }
#undef MMA
}

/// The same on 8-bit integers. Turing's instruction takes 8 rows and 16 bytes of K, so it needs four.
template <class Left, class Right>
DEVICE void warp_mma(i32 (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if CAMSHAFT_ARCH >= 800
#define MMA(types)                                             \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types           \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "    \
      "{%0, %1, %2, %3};"                                      \
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define MMA(types)                                                                         \
  UNROLL                                                                                   \
  for (int i = 0; i < 4; ++i)                                                              \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(acc[i % 2 * 2]), "+r"(acc[i % 2 * 2 + 1])                                     \
      : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#endif
  if constexpr (is_same<Left, i8> && is_same<Right, i8>) {
    MMA("s8.s8");
  } else if constexpr (is_same<Left, i8>) {
    MMA("s8.u8");
  } else if constexpr (is_same<Right, i8>) {
    MMA("u8.s8");
  } else {
    MMA("u8.u8");
  }
#undef MMA
}

/// Loads four matrices of 8 rows of 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8.
DEVICE void load_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}
/// Loads only the first two.
DEVICE void load_two_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1])
               : "r"(address)
               : "memory");
}
DEVICE void load_matrices_transposed(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// This lane's offset for loading a left operand from rows `pitch` bytes apart. It also suits a right operand of two
/// 8-column halves that is stored row by row, as [K][column], and loaded transposed.
DEVICE u32 left_offset(int pitch) { return threadIdx.x % 16 * pitch + threadIdx.x % 32 / 16 * 16; }
/// The same for a right operand of two 8-column halves, stored column by column.
DEVICE u32 right_offset(int pitch) {
  return (threadIdx.x % 8 + threadIdx.x % 32 / 16 * 8) * pitch + threadIdx.x / 8 % 2 * 16;
}

/// Calls `body(i)` for each i below `kCount`, spread over `kWorkers` threads of which this is `worker`.
template <int kCount, int kWorkers, class Body>
DEVICE void share_out(u32 worker, Body body) {
  UNROLL
  for (u32 first = 0; first < kCount; first += kWorkers) {
    if (first + kWorkers <= kCount || first + worker < kCount) body(first + worker);
  }
}

/// Calls `body(row, column)` for each cell of a tile, so that a thread keeps its column where that is possible.
template <int kRows, int kColumns, int kWorkers, class Body>
DEVICE void share_tile(u32 worker, Body body) {
  if constexpr (kWorkers % kColumns == 0) {
    UNROLL
    for (int first = 0; first < kRows; first += kWorkers / kColumns) {
      const int row = first + int(worker / kColumns);
      if (first + kWorkers / kColumns <= kRows || row < kRows) body(row, int(worker % kColumns));
    }
  } else {
    share_out<kRows * kColumns, kWorkers>(worker, [&](u32 i) { body(int(i / kColumns), int(i % kColumns)); });
  }
}

/// Adds up `kParts` runs of `N` partial sums that lie `stride` elements apart, always in one order.
template <int kParts, class Acc, int N>
DEVICE void sum_parts(Acc (&total)[N], const Acc* first, int stride) {
  UNROLL
  for (int part = 0; part < kParts; ++part) {
    const auto run = *(const Vec<Acc, N>*)(first + part * stride);
    UNROLL
    for (int i = 0; i < N; ++i) total[i] = part == 0 ? run.at[i] : op_add(total[i], run.at[i]);
  }
}
