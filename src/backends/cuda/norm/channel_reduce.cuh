// Reductions over the pixels of a channels-last tensor [images, rows, columns, channels]: global pooling, and the
// statistics of group and instance norms.
//
// A block has kLanes pieces of kWidth channels, and walks one of `parts` shares of the pixels in kSlices slices.
// norm/channel_reduce.cpp defines the constants and `Parameters`.
#pragma once
#include "operands/four_axes.cuh"

constexpr int kSlices = kThreads / kLanes, kBlockChannels = kLanes * kWidth;

/// A partial reduction. For a norm it is Welford's: `value` is the mean, and `squares` the summed squared deviations.
struct alignas(16) Summary {
  f32 value = kLargest ? lowest<f32>() : kSmallest ? highest<f32>() : 0.f, squares = 0, count = 0;

  /// `share` is one over the new count.
  DEVICE void add(f32 x, f32 share) {
    if (kNorm) {
      const f32 deviation = x - value;
      value += deviation * share;
      squares += deviation * (x - value);
      count += 1;
    } else {
      value = kLargest ? op_max(value, x) : kSmallest ? op_min(value, x) : value + x;
    }
  }

  DEVICE void merge(const Summary& other) {
    if (!kNorm) return add(other.value, 0);
    const f32 gap = other.value - value, share = other.count * fast_reciprocal(fmaxf(count + other.count, 1.f));
    value += gap * share;
    squares += other.squares + gap * share * count * gap;
    count += other.count;
  }
};

/// Where a block, and a thread of it, work.
struct Place {
  int image, part, first_channel, channel, slice;

  DEVICE explicit Place(const Parameters& p) {
    u32 index = blockIdx.x;
    first_channel = take_index(index, tiles_of(p.channels, kBlockChannels)) * kBlockChannels;
    part = take_index(index, p.parts);
    image = int(index);
    channel = first_channel + threadIdx.x % kLanes * kWidth;
    slice = threadIdx.x / kLanes;
  }

  /// Calls `body(at, x)` with the prologue's results at each of this thread's pixels, with several loads in flight.
  template <class Body>
  DEVICE void for_pixels(const Parameters& p, Body body) const {
    if (channel >= p.channels) return;
    const int step = p.parts * kSlices;
    Parameters::prologue_type::Values<kWidth> values[kBatch];
    p.prologue.load_early(values[0], {0, 0, 0, channel});
    UNROLL
    for (auto& each : values) each = values[0];
    for (int first = part * kSlices + slice; first < p.pixels; first += kBatch * step) {
      const auto at = [&](int i) {
        const u32 pixel = first + i * step;
        return p.columns == p.pixels ? At{image, 0, int(pixel), channel}
                                     : At{image, int(pixel / p.columns), int(pixel % p.columns), channel};
      };
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step < p.pixels) p.prologue.load_late(values[i], at(i));
      }
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step >= p.pixels) break;
        f32 x[kWidth];
        UNROLL
        for (int j = 0; j < kWidth; ++j) x[j] = p.prologue.apply(0, values[i], j);
        body(at(i), x);
      }
    }
  }
};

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
  place.for_pixels(p, [&](At, const f32(&x)[kWidth]) {
    const f32 share = fast_reciprocal(mine[0].count + 1);
    UNROLL
    for (int j = 0; j < kWidth; ++j) mine[j].add(x[j], share);
  });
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
  UNROLL
  for (int distance = kMergeLanes / 2; distance > 0; distance /= 2) {
    const auto other = [&](f32 x) { return __shfl_xor_sync(~0u, x, distance); };
    all.merge({other(all.value), other(all.squares), other(all.count)});
  }
  const auto from_first = [](f32 x) { return __shfl_sync(~0u, x, 0, kMergeLanes); };
  const f32 mean = from_first(all.value), variance = from_first(all.squares / all.count);
  if (image >= p.images) return;
  if (kNorm) {
    const float2 statistics = {kCenter ? mean : 0.f, rsqrtf(variance + (kCenter ? 0.f : mean * mean) + kEpsilon)};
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
  place.for_pixels(p, [&](At at, f32(&x)[kWidth]) {
    p.epilogue.load_late(values, at);
    UNROLL
    for (int j = 0; j < kWidth; ++j) x[j] = (x[j] - statistics[j].x) * statistics[j].y;
    store_result(p.epilogue, values, p.out, at, x);
  });
}
