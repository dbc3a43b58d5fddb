// Copies from global to shared memory: with `cp.async` from capability 8.0, and through registers before it.
#pragma once
#include "operands/four_axes.cuh"

constexpr bool kHasAsyncCopies = CAMSHAFT_ARCH >= 800;

template <int kBytes>
using Piece = Vec<u32, kBytes / 4>;

template <int kBytes>
DEVICE Piece<kBytes> load_piece(const void* from, bool valid) {
  Piece<kBytes> piece = {};
  if (valid) piece = *(const Piece<kBytes>*)from;
  return piece;
}

/// Not written in assembly, so that the compiler may issue later loads ahead of it.
template <int kWords>
DEVICE void store_piece(u32 to, const Vec<u32, kWords>& piece) {
  *(Vec<u32, kWords>*)__cvta_shared_to_generic(to) = piece;
}

/// Starts copying `kBytes` to shared memory, or zeros unless `valid`.
template <int kBytes = 16>
DEVICE void copy_async(u32 to, const void* from, bool valid = true) {
  const int read = valid ? kBytes : 0;
  if constexpr (!kHasAsyncCopies) {
    store_piece(to, load_piece<kBytes>(from, valid));
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(read)
                 : "memory");
  }
}
DEVICE void commit_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits for all of this thread's groups of copies but the last `kPending`.
template <int kPending>
DEVICE void await_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Copies that are in flight while a thread does other work. Without `cp.async` they wait in registers until `finish`.
template <int kBytes, int kSlots>
class PendingCopies {
 public:
  /// `slot` must be a constant once loops are unrolled.
  DEVICE void start(int slot, u32 to, const void* from, bool valid = true) {
    if constexpr (kHasAsyncCopies) {
      copy_async<kBytes>(to, from, valid);
    } else {
      pieces_[slot] = load_piece<kBytes>(from, valid);
      addresses_[slot] = to;
      is_started_[slot] = true;
    }
  }

  DEVICE void finish() const {
    UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (is_started_[slot]) store_piece(addresses_[slot], pieces_[slot]);
    }
  }

 private:
  Piece<kBytes> pieces_[kSlots];
  u32 addresses_[kSlots];
  bool is_started_[kSlots] = {};
};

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
