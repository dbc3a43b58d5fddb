// Attention's two products on Hopper's warpgroup instructions, for depths that are multiples of 64.
#pragma once
#include "attention/softmax.cuh"

// Some of its names are also in primitives/warp_mma.cuh.
namespace warpgroup {
#include "primitives/wgmma_ptx.cuh"
}

constexpr int kTeamWarps = 4;

/// Panels of 64 columns, whose 128-byte rows are swizzled as wgmma reads them.
template <int kColumns>
struct Panels {
  static constexpr int kBytes = kKeys * kColumns * 2;
  static DEVICE u32 offset(u32 row, u32 piece) { return (piece / 8 * kKeys + row) * 128 + (piece % 8 ^ row % 8) * 16; }
};
using KeyRows = Panels<kDepth>;
using ValueRows = Panels<kValueDepth>;

DEVICE void publish_copies() { warpgroup::fence_async_reads(); }

/// The descriptor of such rows, in groups of eight that lie 1024 bytes apart.
DEVICE u64 panel_at(u32 address) { return (address & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }

/// Adds the product of 64x16 registers and 16x64 of shared memory to eight accumulators, or with `!adds` sets them.
template <bool kDepthMajor>
DEVICE void multiply_panel(f32 (*d)[4], const u32 (&a)[4], u32 address, bool adds) {
#define FOUR(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define WGMMA(types)                                                                                                \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32." types            \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20,"   \
               " %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, p, 1, 1, %38;}" \
               : FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(panel_at(address)), "r"(u32(adds)),                \
                 "n"(int(kDepthMajor)))
  if constexpr (is_same<T, f16>) WGMMA("f16.f16");
  if constexpr (is_same<T, bf16>) WGMMA("bf16.bf16");
#undef WGMMA
#undef FOUR
}

template <int kCount>
DEVICE void pin_all(f32 (&tiles)[kCount][4]) {
  UNROLL
  for (auto& tile : tiles) warpgroup::pin(tile);
}

DEVICE void multiply_keys(Scores& scores, u32 queries, u32 keys, int /*live*/) {
  u32 a[kDepthTiles][4];
  UNROLL
  for (int d = 0; d < kDepthTiles; ++d) load_matrices(a[d], queries + d * 32);
  warpgroup::wgmma_fence();
  UNROLL
  for (int d = 0; d < kDepthTiles; ++d) {
    UNROLL
    for (int j = 0; j < kKeys; j += 64)
      multiply_panel<false>(scores[0] + j / 8, a[d], keys + KeyRows::offset(j, 2 * d), d > 0);
  }
  warpgroup::wgmma_commit();
  warpgroup::wgmma_wait<0>();
  pin_all(scores[0]);
}

DEVICE void add_values(Running& sums, const Scores& weights, u32 values, int live) {
  u32 a[kKeys / 16][4];
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j) {
    pack_weights(a[j], weights[0], j);
    UNROLL
    for (u32& pair : a[j]) {
      if (j > 0 && j * 16 >= live) pair = 0;
      asm volatile("" : "+r"(pair));
    }
  }
  pin_all(sums.out[0]);
  warpgroup::wgmma_fence();
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j) {
    UNROLL
    for (int d = 0; d < kValueDepth / 8; d += 8)
      multiply_panel<true>(sums.out[0] + d, a[j], values + ValueRows::offset(j * 16, d), true);
  }
  warpgroup::wgmma_commit();
  warpgroup::wgmma_wait<0>();
  pin_all(sums.out[0]);
}

#include "attention/tiles.cuh"
