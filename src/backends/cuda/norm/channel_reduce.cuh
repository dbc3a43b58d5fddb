// Reductions over the pixels of a channels-last tensor: global pooling, and group and instance norms.
#pragma once
#include "norm/channel_walk.cuh"

/// The workspace holds `parts` summaries for each image and channel, and then a norm's means and factors.
DEVICE Summary* parts_of(const Parameters& p, int image, int channel) {
  return (Summary*)p.scratch + (i64(image) * p.channels + channel) * p.parts;
}
DEVICE float2* statistics_of(const Parameters& p, int image, int channel) {
  return (float2*)parts_of(p, p.images, 0) + i64(image) * p.channels + channel;
}

DEVICE void store_reduced(const Parameters& p, At at, Parameters::epilogue_type::Values<1> values, f32 value) {
  const f32 result[] = {kMean ? value / f32(p.pixels) : value};
  p.epilogue.load_early(values, at);
  p.epilogue.load_late(values, at);
  store_result(p.epilogue, values, p.out, at, result);
}

extern "C" __global__ void __launch_bounds__(kThreads) summarise(const Parameters p) {
  __shared__ f32 slices[kNorm ? 3 : 1][kSlices][kBlockChannels];
  const Place place(p);
  await_inputs(p);
  Summary mine[kWidth];
  place.summarise(p, mine);
  UNROLL
  for (int j = 0; j < kWidth; ++j) {
    const f32 members[] = {mine[j].value, mine[j].squares, mine[j].count};
    UNROLL
    for (int m = 0; m < (kNorm ? 3 : 1); ++m) slices[m][place.slice][threadIdx.x % kLanes * kWidth + j] = members[m];
  }
  __syncthreads();
  const int column = threadIdx.x, channel = place.first_channel + column;
  if (column >= kBlockChannels || channel >= p.channels) return;
  Summary all;
  _Pragma("unroll 16") for (int s = 0; s < kSlices; ++s) {
    all.merge({slices[0][s][column], slices[kNorm][s][column], slices[2 * kNorm][s][column]});
  }
  if (kNorm || p.parts > 1) {
    parts_of(p, place.image, channel)[place.part] = all;
  } else {
    store_reduced(p, {place.image, 0, 0, channel}, {}, all.value);
  }
}

/// kMergeLanes lanes merge the parts of one group of channels.
extern "C" __global__ void __launch_bounds__(kThreads) merge_parts(const Parameters p) {
  const int lane = threadIdx.x % kMergeLanes;
  u32 index = blockIdx.x * (kThreads / kMergeLanes) + threadIdx.x / kMergeLanes;
  const int channel = take_index(index, p.channels / p.group) * p.group, image = int(index);
  const int count = image < p.images ? p.group * p.parts : 0;
  begin_kernel();
  Summary all;
  for (int first = lane; first < count; first += 8 * kMergeLanes) {
    Summary batch[8];
    UNROLL
    for (int i = 0; i < 8; ++i) {
      if (first + i * kMergeLanes < count) batch[i] = parts_of(p, image, channel)[first + i * kMergeLanes];
    }
    UNROLL
    for (const Summary& part : batch) all.merge(part);
  }
  all.merge_lanes<kMergeLanes>();
  const auto from_first = [](f32 x) { return __shfl_sync(~0u, x, 0, kMergeLanes); };
  const float2 statistics = {from_first(all.statistics().x), from_first(all.statistics().y)};
  if (image >= p.images) return;
  if (kNorm) {
    for (int i = lane; i < p.group; i += kMergeLanes) statistics_of(p, image, channel)[i] = statistics;
  } else if (lane == 0) {
    store_reduced(p, {image, 0, 0, channel}, {}, all.value);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) normalise(const Parameters p) {
  const Place place(p);
  begin_kernel();
  if (place.channel >= p.channels) return;
  Parameters::epilogue_type::Values<kWidth> values;
  p.epilogue.load_early(values, {0, 0, 0, place.channel});
  float2 statistics[kWidth];
  UNROLL
  for (int j = 0; j < kWidth; ++j) statistics[j] = statistics_of(p, place.image, place.channel)[j];
  place.normalise(p, values, statistics);
}
