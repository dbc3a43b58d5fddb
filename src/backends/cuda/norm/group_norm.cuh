// A group norm in one launch. A block's channels are whole groups of kGroup, and the kClusterParts blocks that share
// their pixels are a cluster. A thread keeps its kHeld pixels in registers. If that is zero, it has more, and reads
// them twice, the second time from a cache.
#pragma once
#include "norm/channel_walk.cuh"
#include "primitives/cluster.cuh"

constexpr int kGroups = kBlockChannels / kGroup, kWarps = kThreads / 32;
static_assert(kGroups <= kWarps);
using Parts = Cluster<kClusterParts>;

DEVICE int group_of(int j) { return (threadIdx.x % kLanes * kWidth + j) / kGroup; }

/// What this warp has seen of a group. Means are summed as distances from one of them, which keeps equal ones exact.
DEVICE Summary summary_of_warp(const Summary (&mine)[kWidth], int group) {
  f32 count = 0, pivot = 0, distances = 0, squares = 0;
  UNROLL
  for (int j = 0; j < kWidth; ++j) {
    if (group_of(j) != group) continue;
    count += mine[j].count;
    pivot = mine[j].value;
  }
  pivot = __shfl_sync(~0u, pivot, __ffs(__ballot_sync(~0u, count > 0)) - 1);
  count = across_lanes<32>(count, Sum());
  UNROLL
  for (int j = 0; j < kWidth; ++j) {
    if (group_of(j) == group) distances += mine[j].count * (mine[j].value - pivot);
  }
  const f32 mean = pivot + across_lanes<32>(distances, Sum()) * fast_reciprocal(fmaxf(count, 1.f));
  UNROLL
  for (int j = 0; j < kWidth; ++j) {
    const f32 gap = mine[j].value - mean;
    if (group_of(j) == group) squares += mine[j].squares + mine[j].count * gap * gap;
  }
  return {mean, across_lanes<32>(squares, Sum()), count};
}

/// A thread's pixels, in registers.
class HeldPixels {
 public:
  DEVICE HeldPixels(const Parameters& p, const Place& place) : place_(place) {
    const int step = p.parts * kSlices;
    count_ = place.channel < p.channels ? (p.pixels + step - 1 - pixel(p, 0)) / step : 0;
  }

  DEVICE void summarise(const Parameters& p, Summary (&mine)[kWidth]) {
    if (count_ == 0) return;
    p.prologue.load_early(values_[0], {0, 0, 0, place_.channel});
    UNROLL
    for (auto& each : values_) each = values_[0];
    UNROLL
    for (int i = 0; i < kHeld; ++i) {
      if (has(i)) p.prologue.load_late(values_[i], place_.at_pixel(p, pixel(p, i)));
    }
    const f32 share = fast_reciprocal(f32(count_));
    UNROLL
    for (int j = 0; j < kWidth; ++j) {
      // Distances from one of so few values lose little to cancellation.
      const f32 pivot = p.prologue.apply(0, values_[0], j);
      f32 distances = 0, squares = 0;
      UNROLL
      for (int i = 1; i < kHeld; ++i) {
        const f32 distance = has(i) ? p.prologue.apply(0, values_[i], j) - pivot : 0.f;
        distances += distance;
        squares = fmaf(distance, distance, squares);
      }
      const f32 shift = distances * share;
      mine[j] = {pivot + shift, fmaf(-shift, distances, squares), f32(count_)};
    }
  }

  DEVICE void normalise(const Parameters& p, Parameters::epilogue_type::Values<kWidth>& values,
                        const float2 (&statistics)[kWidth]) const {
    UNROLL
    for (int i = 0; i < kHeld; ++i) {
      if (count_ == 0 || !has(i)) break;
      const At at = place_.at_pixel(p, pixel(p, i));
      p.epilogue.load_late(values, at);
      f32 x[kWidth];
      UNROLL
      for (int j = 0; j < kWidth; ++j) x[j] = (p.prologue.apply(0, values_[i], j) - statistics[j].x) * statistics[j].y;
      store_result(p.epilogue, values, p.out, at, x);
    }
  }

 private:
  DEVICE int pixel(const Parameters& p, int i) const { return (i * p.parts + place_.part) * kSlices + place_.slice; }
  /// For a thread that has any.
  DEVICE bool has(int i) const { return i == 0 || i + 1 < kHeld || count_ == kHeld; }

  const Place& place_;
  int count_;
  Parameters::prologue_type::Values<kWidth> values_[kHeld > 0 ? kHeld : 1];
};

extern "C" __global__ void CLUSTER_SIZE __launch_bounds__(kThreads, 2) group_norm(const Parameters p) {
  __shared__ Words<f32, 4> summaries[kGroups][kClusterParts * kWarps];
  __shared__ float2 group_statistics[kGroups];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Place place(p);
  Parts::announce();
  await_inputs(p);
  Parameters::epilogue_type::Values<kWidth> values;
  if (place.channel < p.channels) p.epilogue.load_early(values, {0, 0, 0, place.channel});
  Summary mine[kWidth];
  HeldPixels held(p, place);
  if (kHeld > 0) held.summarise(p, mine);
  if (kHeld == 0) place.summarise(p, mine);

  Parts::await_all();
  UNROLL
  for (int group = 0; group < kGroups; ++group) {
    const auto words = as<Words<f32, 4>>(summary_of_warp(mine, group));
    if (lane < kClusterParts) *Parts::in_block(&summaries[group][place.part * kWarps + warp], lane) = words;
  }
  Parts::sync();
  if (warp < kGroups) {
    Summary all;
    for (int i = lane; i < kClusterParts * kWarps; i += 32) all.merge(as<Summary>(summaries[warp][i]));
    all.merge_lanes<32>();
    if (lane == 0) group_statistics[warp] = all.statistics();
  }
  __syncthreads();

  float2 statistics[kWidth];
  UNROLL
  for (int j = 0; j < kWidth; ++j) statistics[j] = group_statistics[group_of(j)];
  if (kHeld > 0) held.normalise(p, values, statistics);
  if (kHeld == 0) place.normalise(p, values, statistics);
}
