// A convolution of a few channels in any layout, with an optional 3 by 3 max pool of stride 2.
//
// A block copies its patch of the image into shared memory, padding pixels so that neighbouring windows start 16 bytes
// apart. That is the row pitch of wgmma's unswizzled layout, so overlapping descriptors read the windows in place.
// Zero weights pad each row of taps, and would bring a NaN or infinity into a window that ends just short of it, so a
// patch that holds one is convolved without the tensor cores. The weights take the 64-row side, in registers. The
// generated text before this file defines:
//
//   From, Element   the input's type and the weights', with a `wgmma` overload
//   kWidth          the output pixels of one row that a block convolves
//   kStride         across, 1 or 2
//   kRun            the neighbouring pixels that one load for each channel brings
//   kInterleaving   the channels' stride, 1 or -1, if those loads hold whole pixels, and otherwise 0
//   Prologue        what is done to the image, with kChannelOperands constants, if kHasPrologue
//   kChannels, kTapsDown, kTapsAcross, kStepsAcross, kPools, kColumnOperands, Maths, Result
#pragma once

using Padded = Vec<Element, 8 / kStride>;

constexpr int kSteps = kTapsDown * kStepsAcross, kFragments = kWidth / 8;
constexpr int kPitchBytes = (kWidth - 1) * 16 + kStepsAcross * 32, kPitch = kPitchBytes / sizeof(Padded);
constexpr int kStoredWidth = kPools ? kWidth / 2 - 1 : kWidth;
constexpr bool kZerosMaySpread = is_float<From> && kTapsAcross * sizeof(Padded) < kStepsAcross * 32;
// A pair of results is a word, in which 8-bit integers take 16 bits each.
constexpr u32 kLowestPair = is_same<Result, f16> ? 0xfc00fc00 : is_same<Result, bf16> ? 0xff80ff80 : 0x80008000;

extern __shared__ __align__(128) Padded patch[];

template <int... I>
DEVICE Element prepare(const Parameters& p, From value, int channel, bool is_inside, Sequence<I...>) {
  if constexpr (kHasPrologue) {
    const f32 prepared = Prologue::apply(widen(value), __ldg(p.channel_values + I * kChunk + channel)...);
    return narrow<Element>(is_inside ? prepared : 0.f);
  } else {
    return convert<Element>(value);
  }
}

/// Leaves a NaN in `probe`, a pair of elements, if `pixel` holds an infinity or NaN.
DEVICE void probe_pixel(u32& probe, const Padded& pixel) {
  const auto words = as<Vec<u32, sizeof(Padded) / 4>>(pixel);
  UNROLL
  for (int i = 0; i < (kChannels + 1) / 2; ++i) {
    if constexpr (is_same<Element, f16>) {
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(probe) : "r"(words.at[i]), "r"(0));
    } else {
      asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(probe) : "r"(words.at[i]), "r"(0));
    }
  }
}

/// Each thread reads runs of `kRun` pixels from each channel, several runs at a time.
/// Gives whether the tensor cores may convolve the patch.
DEVICE bool load_patch(const Parameters& p, const From* image, int top, int left) {
  constexpr int kInFlight = kRun > 1 ? 2 : 8;
  constexpr int kRuns = (kPitch + 2 * (kRun - 1)) / kRun;
  const int runs = p.input_rows * kRuns, skipped = left & (kRun - 1);
  u32 probe = 0;
  ROLLED for (u32 first = threadIdx.x; first < runs; first += kInFlight * kStemThreads) {
    Vec<From, kRun> values[kInFlight][kChannels] = {};
    bool is_inside[kInFlight];
    UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const u32 run = first + i * kStemThreads, down = top + run / kRuns, across = left - skipped + run % kRuns * kRun;
      is_inside[i] = run < runs && down < p.down.size && across < p.across.size;
      if (is_inside[i]) {
        const From* pixel = image + int(down) * p.input.stride1 +
                            int(across) * (kInterleaving != 0 ? kChannels
                                           : kRun > 1         ? 1
                                                              : p.input.stride2) -
                            (kInterleaving < 0 ? kChannels - 1 : 0);
        UNROLL
        for (int c = 0; c < kChannels; ++c)
          values[i][c] = load_vector<kRun>(pixel + c * (kInterleaving != 0 ? kRun : p.input.stride3));
      }
    }
    UNROLL
    for (int i = 0; i < kInFlight * kRun; ++i) {
      const u32 run = first + i / kRun * kStemThreads, across = run % kRuns * kRun + i % kRun - skipped;
      Padded pixel = {};
      UNROLL
      for (int c = 0; c < kChannels; ++c) {
        const int place = kInterleaving == 0 ? c * kRun + i % kRun
                                             : i % kRun * kChannels + (kInterleaving > 0 ? c : kChannels - 1 - c);
        const From value = values[i / kRun][place / kRun].at[place % kRun];
        pixel.at[c] = prepare(p, value, c, is_inside[i / kRun], Indices<kChannelOperands>{});
      }
      if (kZerosMaySpread) probe_pixel(probe, pixel);
      if (run < runs && across < kPitch) store_vector(patch[run / kRuns * kPitch + across].at, pixel);
    }
  }
  fence_async_reads();
  if (kZerosMaySpread) return __syncthreads_and(probe == 0);
  __syncthreads();
  return true;
}

DEVICE u32 max_pair(u32 a, u32 b) {
  if constexpr (is_same<Result, f16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else if constexpr (is_same<Result, bf16>) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

/// A thread's two neighbouring output channels.
struct Filter {
  u32 weights[kSteps][4];
  float2 constants[kColumnOperands + 1];

  DEVICE void load(const Parameters& p, int column_tile, int pair) {
    UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const uint4 w = p.weights[(column_tile * kSteps + step) * kStemThreads + threadIdx.x];
      weights[step][0] = w.x;
      weights[step][1] = w.y;
      weights[step][2] = w.z;
      weights[step][3] = w.w;
    }
    UNROLL
    for (int i = 0; i < kColumnOperands; ++i) {
      constants[i] =
          *reinterpret_cast<const float2*>(p.column_values + (column_tile * kColumnOperands + i) * kChunk + pair);
    }
  }

  template <int... I>
  DEVICE u32 finish(f32 low, f32 high, Sequence<I...>) const {
    const Wide<Maths::Result> values[] = {Maths::apply(low, constants[I].x...), Maths::apply(high, constants[I].y...)};
    if constexpr (sizeof(Result) == 2) return narrow_word<Result>(values);
    return permute_bytes(narrow_bytes<Choose<is_signed_integer<Result>, i8, u8>>(values[0], values[1], 0),
                         is_signed_integer<Result> ? 0x9180 : 0x4140);
  }

  /// The slow path of `multiply`, which reads only each window's own taps. `fragments` are this tile's weights.
  static DEVICE void multiply_exactly(f32 (&acc)[kWidth / 2], int patch_row, const Element* fragments) {
    f32 sums[kWidth / 2];
    ROLLED for (int i = 0; i < kWidth / 2; ++i) {
      const int pixel = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      f32 sum = 0;
      ROLLED for (int term = 0; term < kTapsDown * kTapsAcross * kChannels; ++term) {
        const int channel = term % kChannels;
        const int across = term / kChannels % kTapsAcross;
        const int down = term / (kChannels * kTapsAcross);
        // The layout of `pack_fragments` on the host.
        const int k = across * (8 / kStride) + channel;
        const int thread = (down * kStepsAcross + k / 16) * kStemThreads + threadIdx.x / 4 * 4 + k % 8 / 2;
        const f32 weight = widen(fragments[thread * 8 + k % 16 / 8 * 4 + i / 2 % 2 * 2 + k % 2]);
        sum = fmaf(widen(patch[(patch_row + down) * kPitch + pixel * kStride + across].at[channel]), weight, sum);
      }
      sums[i] = sum;
    }
    UNROLL
    for (int i = 0; i < kWidth / 2; ++i) acc[i] = sums[i];
  }

  DEVICE void multiply(f32 (&acc)[kWidth / 2], int patch_row) const {
    const u64 windows = swizzled_operand<16>(shared_address(patch + patch_row * kPitch));
    wgmma_fence();
    UNROLL
    for (int step = 0; step < kSteps; ++step) {
      wgmma(acc, weights[step], windows + (step / kStepsAcross * kPitchBytes / 16 + step % kStepsAcross * 2), step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(acc);
  }

  /// Runs the epilogue. A thread gets both its channels of two neighbouring pixels in every eight.
  DEVICE void finish_row(const f32 (&acc)[kWidth / 2], u32 (&pixels)[kFragments][2]) const {
    UNROLL
    for (int j = 0; j < kFragments; ++j) {
      UNROLL
      for (int i = 0; i < 2; ++i) pixels[j][i] = finish(acc[j * 4 + i], acc[j * 4 + 2 + i], Indices<kColumnOperands>{});
    }
  }
};

/// Pools one row across. `left` is the position of this thread's first pixel.
DEVICE void pool_across(const Parameters& p, u32 (&pixels)[kFragments][2], int left, u32 (&pooled)[kFragments]) {
  UNROLL
  for (int j = 0; j < kFragments; ++j) {
    UNROLL
    for (int i = 0; i < 2; ++i) pixels[j][i] = u32(left + j * 8 + i) < p.across.convolved ? pixels[j][i] : kLowestPair;
  }
  UNROLL
  for (int j = 0; j < kFragments; ++j) {
    const u32 offered = lane_index() % 4 == 0 && j + 1 < kFragments ? pixels[j + 1][0] : pixels[j][0];
    const u32 next = __shfl_sync(~0u, offered, lane_index() + 1, 4);
    pooled[j] = max_pair(max_pair(pixels[j][0], pixels[j][1]), next);
  }
}

extern "C" __global__ __launch_bounds__(kStemThreads, kBlocks) void wgmma_stem(const __grid_constant__ Parameters p) {
  int image = blockIdx.x;
  const int column_tile = p.column_tiles.split(image), left = p.tiles_across.split(image) * kStoredWidth;
  const int top = p.tiles_down.split(image) * p.tile_rows, rows = min(p.tile_rows, p.down.stored - top);
  const int convolved_left = kPools ? 2 * left - p.across.pool_before : left;
  const int convolved_top = kPools ? 2 * top - p.down.pool_before : top;
  const int quad = lane_index() % 4, pair = threadIdx.x / 4 * 2, column = column_tile * kStemChannels + pair;
  Filter filter;
  filter.load(p, column_tile, pair);
  if (threadIdx.x == 0) prefetch_to_l2(p.next_weights, blockIdx.x, gridDim.x);
  begin_kernel();
  const bool is_finite_patch =
      load_patch(p, p.input.data + image * p.input.stride0, convolved_top * p.stride_down - p.down.before,
                 convolved_left * kStride - p.across.before);

  const int width = column < p.columns ? min(kStoredWidth, p.across.stored - left) : 0;
  Result* const corner =
      p.output.data + image * p.output.stride0 + top * p.output.stride1 + left * p.output.stride2 + column;
  const auto store = [&](int row, int across, u32 value) {
    using Pair = Choose<sizeof(Result) == 2, u32, u16>;
    Result* const at = corner + row * p.output.stride1 + across * p.output.stride2;
    if (across < width) *reinterpret_cast<Pair*>(at) = sizeof(Result) == 2 ? value : permute_bytes(value, 0x20);
  };
  const int convolved_rows = kPools ? 2 * rows + 1 : rows;
  u32 best[kFragments] = {};
  const auto store_row = [&](int row, const f32(&acc)[kWidth / 2]) {
    u32 pixels[kFragments][2];
    filter.finish_row(acc, pixels);
    if constexpr (kPools) {
      u32 pooled[kFragments];
      // A row outside the convolution's output is pooled as if all its pixels were.
      pool_across(p, pixels, u32(convolved_top + row) < p.down.convolved ? convolved_left + 2 * quad : -kWidth, pooled);
      UNROLL
      for (int j = 0; j < kFragments; ++j) {
        const u32 so_far = max_pair(best[j], pooled[j]);
        if (row % 2 == 0 && row > 0) store(row / 2 - 1, j * 4 + quad, so_far);
        best[j] = row % 2 == 0 ? pooled[j] : so_far;
      }
    } else {
      UNROLL
      for (int j = 0; j < kFragments * 2; ++j) store(row, j / 2 * 8 + quad * 2 + j % 2, pixels[j / 2][j % 2]);
    }
  };
  if (is_finite_patch) {
    ROLLED for (int row = 0; row < convolved_rows; ++row) {
      f32 acc[kWidth / 2];
      filter.multiply(acc, row * p.stride_down);
      store_row(row, acc);
    }
    return;
  }
  const Element* const fragments =
      reinterpret_cast<const Element*>(p.weights) + column_tile * kSteps * kStemThreads * 8;
  ROLLED for (int row = 0; row < convolved_rows; ++row) {
    f32 acc[kWidth / 2];
    Filter::multiply_exactly(acc, row * p.stride_down, fragments);
    store_row(row, acc);
  }
}
