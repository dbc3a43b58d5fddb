// The warp-wide tensor-core instructions of capability 8.0 and later, and the copies that feed them.
//
// Lane l of a 16x8 accumulator holds rows l / 4 (elements 0 and 1) and l / 4 + 8 (2 and 3), at columns 2 * (l % 4) and
// the next. Rounded in pairs, two neighbouring accumulators are the 16x16 A operand of another MMA.
#pragma once
#include "operands/four_axes.cuh"

/// acc += a b, for a 16-row `a` and an 8-column `b` with 32 bytes of K. FP32 operands are read as TF32.
template <class Type, class = Type>
DEVICE void warp_mma(f32 (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape_and_types)                                                                                     \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<Type, f16>) {
    MMA("m16n8k16.row.col.f32.f16.f16");
  } else if constexpr (is_same<Type, bf16>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else {
    MMA("m16n8k8.row.col.f32.tf32.tf32");
  }
#undef MMA
}

/// The same on 8-bit integers.
template <class Left, class Right>
DEVICE void warp_mma(i32 (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(types)                                             \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types           \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "    \
      "{%0, %1, %2, %3};"                                      \
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<Left, i8> && is_same<Right, i8>) MMA("s8.s8");
  if constexpr (is_same<Left, i8> && is_same<Right, u8>) MMA("s8.u8");
  if constexpr (is_same<Left, u8> && is_same<Right, i8>) MMA("u8.s8");
  if constexpr (is_same<Left, u8> && is_same<Right, u8>) MMA("u8.u8");
#undef MMA
}

/// The same on 16-bit floats with half as much K.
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

/// Starts copying `kBytes` to shared memory, or zeros unless `valid`.
template <int kBytes = 16>
DEVICE void copy_async(u32 to, const void* from, bool valid = true) {
  const int read = valid ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(read)
                 : "memory");
  }
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's groups of copies but the last `kPending`.
template <int kPending>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

DEVICE void store_shared(u32 to, uint4 v) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

/// `copy_async` of 16 bytes of a tensor, which are gathered at once where they are not one piece.
template <class Tensor>
DEVICE void copy_to_shared(u32 to, const Tensor& tensor, At at, bool valid) {
  constexpr int kCount = 16 / sizeof(typename Tensor::Type);
  if constexpr (Tensor::kWidth == kCount) {
    copy_async(to, element(tensor, at), valid);
  } else {
    store_shared(to, valid ? as<uint4>(load<kCount>(tensor, at)) : uint4{});
  }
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
