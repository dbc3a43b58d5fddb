// The blocks of a cluster, reaching each other's shared memory. With `kBlocks` of 1 this runs on any GPU.
#pragma once
#include "primitives/common.cuh"

template <int kBlocks>
struct Cluster {
  static DEVICE int rank() { return blockIdx.x % kBlocks; }
  static DEVICE int index() { return blockIdx.x / kBlocks; }

  /// A barrier for all their threads, after which each sees what the others have written.
  static DEVICE void sync() {
    if constexpr (kBlocks > 1) {
      asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
    } else {
      __syncthreads();
    }
  }

  /// A block may be written to only once it runs. So each calls `announce` first, and `await_all` before `in_block`.
  static DEVICE void announce() {
    if constexpr (kBlocks > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  static DEVICE void await_all() {
    if constexpr (kBlocks > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  }

  /// The same place in the shared memory of block `rank`, which must not end before a later `sync`.
  template <class T>
  static DEVICE T* in_block(T* pointer, int rank) {
    if constexpr (kBlocks > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
    return pointer;
  }
};

/// Counts the bytes that the blocks of a cluster send to this one, once. Waiting on it needs no fence, so it takes half
/// as long as `Cluster::sync`. It needs capability 9.0.
template <int kBlocks>
class Inbox {
 public:
  /// Before `Cluster::announce`.
  DEVICE Inbox(u64* barrier, u32 bytes) : barrier_(shared_address(barrier)) {
    if constexpr (kBlocks > 1) {
      if (threadIdx.x > 0) return;
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_) : "memory");
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier_), "r"(bytes) : "memory");
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
  }

  DEVICE void send(int rank, void* to, const Vec<u32, 4>& words) const {
    asm volatile(
        "{.reg .u32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [barrier];}" ::"r"(
            shared_address(to)),
        "r"(barrier_), "r"(rank), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
        : "memory");
  }

  DEVICE void await() const {
    asm volatile(
        "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], 0; @!p bra AGAIN;}" ::"r"(barrier_)
        : "memory");
  }

 private:
  u32 barrier_;
};
