// The instructions that the wgmma kernels are made of. Shared memory goes by its 32-bit address.
#pragma once
#include "primitives/common.cuh"

/// Converts between element types, through the wide type.

template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else {
    return narrow<To>(widen(x));
  }
}

DEVICE u32 permute_bytes(u32 word, u32 selectors) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(selectors));
  return word;
}

/// Stores two values as `T`, of 8 bits, in the low half of a word, below the low half of `above`.
/// FP32 goes to an integer type by rounding to even and saturating.
template <class T, class Value>
DEVICE u32 narrow_bytes(Value low, Value high, u32 above) {
  if constexpr (is_same<T, f8e4m3>) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return above << 16 | pair;
  } else if constexpr (is_same<T, u8> && is_same<Value, f32>) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    return above;
  } else if constexpr (is_same<T, i8> && is_same<Value, f32>) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    return above;
  } else {
    return above << 16 | as<u8>(narrow<T>(high)) << 8 | as<u8>(narrow<T>(low));
  }
}

/// As many values as fill a word, stored as `T`.
template <class T, class Value>
DEVICE u32 narrow_word(const Value* values) {
  if constexpr (sizeof(T) == 1) {
    return narrow_bytes<T>(values[0], values[1], narrow_bytes<T>(values[2], values[3], 0));
  } else if constexpr (is_narrow_float<T>) {
    return narrow_pair<T>(values[0], values[1]);
  } else if constexpr (sizeof(T) == 2) {
    return u32(u16(values[1])) << 16 | u16(values[0]);
  } else {
    return as<u32>(values[0]);
  }
}

DEVICE int lane_index() { return threadIdx.x % 32; }
/// Through a shuffle, which tells the compiler that a whole warp has one value.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// It is relaxed, so it does not order this thread's earlier writes or signals to other blocks. A block must therefore
/// wait on its own mbarriers for all that its peers send it before it leaves.
DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE void sync_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

/// The same place in another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

struct Barrier {
  u32 address;

  DEVICE Barrier operator+(int index) const { return {address + 8 * index}; }
  DEVICE void init(u32 count) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(count));
  }
  DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  DEVICE void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }
  DEVICE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  DEVICE void wait(u32 parity) const {
    asm volatile(
        "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
  DEVICE bool has_passed(u32 parity) const {
    u32 passed;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(passed)
                 : "r"(address), "r"(parity)
                 : "memory");
    return passed != 0;
  }
};

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void load_box(u32 to, const TensorMap& map, Barrier full, int column, int row, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(column), "r"(row), "r"(batch)
      : "memory");
}

/// From batch 0, to the same place and barrier in each of the cluster's first `blocks` blocks.
DEVICE void multicast_box(u32 to, const TensorMap& map, Barrier full, int column, int row, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(column), "r"(row), "r"(0), "h"(u16((1 << blocks) - 1))
      : "memory");
}

struct Pixel {
  int across, down, image, frame;
};

DEVICE void load_pixels(u32 to, const TensorMap& map, Barrier full, int channel, Pixel first, u16 across, u16 down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(channel), "r"(first.across), "r"(first.down), "r"(first.image), "h"(across),
      "h"(down)
      : "memory");
}

DEVICE void load_voxels(u32 to, const TensorMap& map, Barrier full, int channel, Pixel first, u16 across, u16 down,
                        u16 deep) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(channel), "r"(first.across), "r"(first.down), "r"(first.frame),
      "r"(first.image), "h"(across), "h"(down), "h"(deep)
      : "memory");
}

DEVICE void load_bytes(u32 to, const void* from, u32 bytes, Barrier full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(full.address)
               : "memory");
}

/// To the same place, and the same barrier, in each of the cluster's first `blocks` blocks.
DEVICE void multicast_bytes(u32 to, const void* from, u32 bytes, Barrier full, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(full.address), "h"(u16((1 << blocks) - 1))
      : "memory");
}

DEVICE void store_box(const TensorMap& map, u32 from, int column, int row, int batch) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(from),
               "r"(column), "r"(row), "r"(batch)
               : "memory");
}
DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Until all but the last `kPending` groups of stores have read their shared memory.
template <int kPending>
DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Lets TMA and wgmma see this thread's ordinary writes to shared memory.
DEVICE void fence_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void send_to_block(u32 rank, u32 to, Vec<u32, 4> words, Barrier arrived) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   in_block(to, rank)),
               "r"(in_block(arrived.address, rank)), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]),
               "r"(words.at[3])
               : "memory");
}

DEVICE void load_matrices(u32 (&to)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}
DEVICE void store_matrices(u32 to, const u32 (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(from[0]), "r"(from[1]),
               "r"(from[2]), "r"(from[3])
               : "memory");
}

/// The wgmma descriptor for rows of `kRowBytes`, swizzled as TMA leaves them. The swizzle goes by address, so adding
/// `bytes / 16` moves it to any row. Rows of 16 bytes are not swizzled, and each runs on into the next.
template <int kRowBytes>
DEVICE u64 swizzled_operand(u32 address) {
  constexpr u64 kMode = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : kRowBytes == 32 ? 3 : 0;
  return (address & 0x3ffff) >> 4 | 1ull << 16 | u64(8 * kRowBytes / 16) << 32 | kMode << 62;
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
/// Keeps the compiler from moving uses of accumulators across the wait for them.
template <class Integer, int kCount>
DEVICE void pin(Integer (&values)[kCount]) {
  UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}
template <int kCount>
DEVICE void pin(f32 (&values)[kCount]) {
  UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
