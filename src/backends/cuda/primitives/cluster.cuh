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
