// NonMaxSuppression, with a block for each group and a thread for each box. The block keeps the first box that is still
// alive, suppresses those that it overlaps, and repeats.
#pragma once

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

/// The first thread of the block for which `alive` holds, or `kThreads`.
DEVICE int first_alive(bool alive) {
  __shared__ u32 votes[kThreads / 32];
  votes[threadIdx.x / 32] = __ballot_sync(~0u, alive);
  __syncthreads();
  int warp = 0;
  while (warp < kThreads / 32 && votes[warp] == 0) ++warp;
  const int first = warp < kThreads / 32 ? warp * 32 + __ffs(votes[warp]) - 1 : kThreads;
  __syncthreads();
  return first;
}

extern "C" __global__ void __launch_bounds__(kThreads) non_max_suppression(const Parameters p) {
  begin_kernel();
  const Index group = blockIdx.x;
  const f32 most_overlap = *p.threshold.data;
  const i64 most_kept = *p.limit.data;
  Box* const kept = static_cast<Box*>(p.kept_boxes) + group * p.length;
  Index count = 0;
  for (Index position = threadIdx.x; position - Index(threadIdx.x) < p.length; position += kThreads) {
    bool alive = position < p.length && count < most_kept && widen(*element(p.eligible, {group, position}));
    bool chosen = false;
    const Box box = alive ? as<Box>(load<4>(p.boxes, {group, position, 0})) : Box{};
    for (Index i = 0; i < count && alive; ++i) alive = !box.overlaps(kept[i], most_overlap);
    for (; count < most_kept; ++count) {
      const int first = first_alive(alive);
      if (first == kThreads) break;
      if (first == threadIdx.x) {
        kept[count] = box;
        chosen = true;
      }
      __syncthreads();
      alive = alive && !chosen && !box.overlaps(kept[count], most_overlap);
    }
    if (position < p.length) *element(p.out, {group, position}) = narrow<boolean>(chosen);
  }
}
