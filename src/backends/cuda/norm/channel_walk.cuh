// How blocks share a channels-last tensor [images, rows, columns, channels], and summarise their shares.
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

  /// Merges each aligned run of `kRun` lanes into its first.
  template <int kRun>
  DEVICE void merge_lanes() {
    UNROLL
    for (int distance = kRun / 2; distance > 0; distance /= 2) {
      const auto other = [&](f32 x) { return __shfl_xor_sync(~0u, x, distance); };
      merge({other(value), other(squares), other(count)});
    }
  }

  /// What a norm subtracts, and then multiplies by.
  DEVICE float2 statistics() const {
    return {kCenter ? value : 0.f, rsqrtf(squares / count + (kCenter ? 0.f : value * value) + kEpsilon)};
  }
};

/// Where a block, and a thread of it, work.
struct Place {
  int image, part, first_channel, channel, slice;

  DEVICE explicit Place(const Parameters& p) {
    u32 index = blockIdx.x;
    if (kClusterParts > 0) part = take_index(index, p.parts);
    first_channel = take_index(index, tiles_of(p.channels, kBlockChannels)) * kBlockChannels;
    if (kClusterParts == 0) part = take_index(index, p.parts);
    image = int(index);
    channel = first_channel + threadIdx.x % kLanes * kWidth;
    slice = threadIdx.x / kLanes;
    if (kThreads % kLanes != 0 && slice == kSlices) channel = p.channels;
  }

  DEVICE At at_pixel(const Parameters& p, u32 pixel) const {
    return p.columns == p.pixels ? At{image, 0, int(pixel), channel}
                                 : At{image, int(pixel / p.columns), int(pixel % p.columns), channel};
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
      const auto at = [&](int i) { return at_pixel(p, first + i * step); };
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

  DEVICE void summarise(const Parameters& p, Summary (&mine)[kWidth]) const {
    for_pixels(p, [&](At, const f32(&x)[kWidth]) {
      const f32 share = fast_reciprocal(mine[0].count + 1);
      UNROLL
      for (int j = 0; j < kWidth; ++j) mine[j].add(x[j], share);
    });
  }

  /// `values` holds the epilogue's early operands.
  DEVICE void normalise(const Parameters& p, Parameters::epilogue_type::Values<kWidth>& values,
                        const float2 (&statistics)[kWidth]) const {
    for_pixels(p, [&](At at, f32(&x)[kWidth]) {
      p.epilogue.load_late(values, at);
      UNROLL
      for (int j = 0; j < kWidth; ++j) x[j] = (x[j] - statistics[j].x) * statistics[j].y;
      store_result(p.epilogue, values, p.out, at, x);
    });
  }
};
