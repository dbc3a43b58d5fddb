// What every kernel includes. Sources are C++17, and functions are device functions by default.
#pragma once
#include "primitives/maths.cuh"
#include "primitives/sums.cuh"
#include "primitives/types.cuh"

// With programmatic dependent launch, a kernel may start before the previous one has ended. Every block must call this
// before it reads an activation or writes global memory. Never read activations through `__ldg` or `const
// __restrict__`: the compiler may move those loads above the wait.
DEVICE void wait_for_producers() {
#if CAMSHAFT_ARCH >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once every block has called this or ended, the next kernel may start, and run up to its own wait.
DEVICE void launch_dependents() {
#if CAMSHAFT_ARCH >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The first statement of a kernel with nothing to do early.
DEVICE void begin_kernel() {
  wait_for_producers();
  launch_dependents();
}

struct ByteRange {
  const char* data;
  u64 bytes;
};

/// Starts fetching part `part` of `parts` into L2. One thread of each block calls it.
DEVICE void prefetch_to_l2(ByteRange range, u32 part, u32 parts) {
#if CAMSHAFT_ARCH >= 900
  const u32 bytes = u32(range.bytes) & ~15u, share = (bytes / parts + 256) & ~255u, first = part * share;
  if (first < bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(range.data + first),
                 "r"(min(share, bytes - first)));
  }
#endif
}

struct alignas(64) TensorMap {
  u64 words[16];
};

/// Divides numbers that are not negative by a constant from the host, with one multiplication.
struct Divisor {
  i64 value;
  u64 magic64;
  u32 magic32, shift;

  DEVICE i32 divide(i32 n) const { return i32((__umulhi(u32(n), magic32) + u32(n)) >> shift); }
  DEVICE i64 divide(i64 n) const { return i64((__umul64hi(u64(n), magic64) + u64(n)) >> shift); }
  /// Divides `n` in place, and gives the remainder.
  template <class Index>
  DEVICE Index split(Index& n) const {
    const Index quotient = divide(n), remainder = n - quotient * Index(value);
    n = quotient;
    return remainder;
  }
};

/// Where a kernel reports a bad index: `Fault` in runtime/backend.h.
struct FaultReport {
  volatile i64* fault;
  i64 layer;

  /// `index` counted from the start, and clamped into [0, size) unless `size` is zero.
  template <class Index>
  DEVICE Index checked(i64 index, i64 size) const {
    if (index >= -size && index < size) return Index(index < 0 ? index + size : index);
    if (fault != nullptr && fault[0] == 0) {
      fault[1] = index;
      fault[2] = size;
      __threadfence_system();
      fault[0] = layer;
    }
    return Index(index < 0 ? 0 : size - 1);
  }
};

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }
