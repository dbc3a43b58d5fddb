// The ops of ops/special.h.
#pragma once
#include "codegen/strided.cuh"

struct Box {
  f32 low[2], high[2];

  // Explicit rounding keeps products from being fused, so that a ratio at the threshold falls as it does on the CPU.
  DEVICE f32 area() const { return __fmul_rn(high[0] - low[0], high[1] - low[1]); }
  DEVICE f32 shared(const Box& other, int axis) const {
    return op_relu(op_min(high[axis], other.high[axis]) - op_max(low[axis], other.low[axis]));
  }
  DEVICE bool overlaps(const Box& other, f32 threshold) const {
    const f32 intersection = __fmul_rn(shared(other, 0), shared(other, 1));
    return intersection > 0 && intersection / (area() + other.area() - intersection) > threshold;
  }
};

/// A block for each group takes its boxes a thread each, and keeps the first survivor until there is none.
template <class Boxes, class Eligible, class Threshold, class Limit, class Out, int kThreads>
struct NonMaxSuppression {
  Boxes boxes;
  Eligible eligible;
  Threshold threshold;
  Limit limit;
  Out out;
  Box* kept_boxes;
  i64 length;

  /// The first thread of the block for which `alive` holds, or `kThreads`.
  static DEVICE int first_alive(bool alive) {
    __shared__ u32 votes[kThreads / 32];
    votes[threadIdx.x / 32] = __ballot_sync(~0u, alive);
    __syncthreads();
    int warp = 0;
    while (warp < kThreads / 32 && votes[warp] == 0) ++warp;
    const int first = warp < kThreads / 32 ? warp * 32 + __ffs(votes[warp]) - 1 : kThreads;
    __syncthreads();
    return first;
  }

  DEVICE void run() const {
    const Index group = blockIdx.x;
    const f32 most_overlap = threshold.load({}).at[0];
    const i64 most_kept = limit.load({}).at[0];
    Box* const kept = kept_boxes + group * length;
    Index count = 0;
    for (Index position = threadIdx.x; position - Index(threadIdx.x) < length; position += kThreads) {
      bool alive = position < length && count < most_kept && widen(eligible.load({group, position}).at[0]),
           chosen = false;
      const Box box = alive ? as<Box>(boxes.load({group, position, 0})) : Box{};
      for (Index i = 0; i < count && alive; ++i) alive = !box.overlaps(kept[i], most_overlap);
      for (int first; count < most_kept && (first = first_alive(alive)) < kThreads; ++count) {
        if (first == threadIdx.x) kept[count] = box, chosen = true;
        __syncthreads();
        alive = alive && !chosen && !box.overlaps(kept[count], most_overlap);
      }
      if (position < length) out.store({group, position}, {narrow<boolean>(chosen)});
    }
  }
};

/// A replayed graph has the same arguments every time, so the difference comes from the GPU's clocks.
template <class Out>
struct RandomSeed {
  Out out;

  static DEVICE u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  DEVICE void run() const {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(nanoseconds));
    out.store({}, {mix(mix(nanoseconds) + clock64())});
  }
};
