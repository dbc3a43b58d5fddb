// A depthwise or finely grouped convolution, together with any 1x1 convolution before it (kExpands) and after it
// (kProjects). The wide tensors between them never leave shared memory.
//
// A block owns a tile of output pixels, and walks its share of the hidden channels in chunks of kChunk. For each it
//  1. expands the tile's inputs into `hidden`, whose padding stays zero,
//  2. filters `hidden` into `filtered`, on tensor cores too: each tap is a block-diagonal matrix, and
//  3. adds the projection of `filtered` to sums in registers.
// kSplit blocks share a tile's channels. With a projection they are a cluster, and add up their sums at the end.
// depthwise/inverted_residual.cpp defines the constants and `Parameters`, and lays out memory and the packed chunks.
#pragma once
#include "primitives/warp_mma.cuh"

constexpr int kWarps = kThreads / 32, kPixels = kTileRows * kTileColumns;
constexpr int kPitch = kChunk * 2 + 16, kInputPitch = kInputTiles * 32 + 16;
constexpr int kSpanRows = (kTileRows - 1) * kStrideRows + (kTapRows - 1) * kDilationRows + 1;
constexpr int kSpanColumns = (kTileColumns - 1) * kStrideColumns + (kTapColumns - 1) * kDilationColumns + 1;
constexpr int kPhaseColumns = tiles_of(kSpanColumns, kStrideColumns), kHiddenColumns = kPhaseColumns * kStrideColumns;

/// A pixel's byte offset in `hidden`. Columns are sorted by their remainder modulo the stride, so that a tap reads
/// neighbouring rows of shared memory.
constexpr DEVICE int hidden_offset(int row, int column) {
  return (row * kHiddenColumns + column % kStrideColumns * kPhaseColumns + column / kStrideColumns) * kPitch;
}

/// Where a block works. `top` and `left` are the input position of its first tap, which may lie in the padding. `rank`
/// is its place among the kSplit blocks of its tile.
struct Place {
  int image, row, column, top, left, rank;
};

/// How warps share a GEMM of `kRowTiles` by `kColumnTiles` tiles of 16x16.
template <int kRowTiles, int kColumnTiles, int kRowWarps>
struct WarpTiling {
  static constexpr int kColumnWarps = kWarps / kRowWarps;
  static constexpr int kRows = tiles_of(kRowTiles, kRowWarps), kColumns = tiles_of(kColumnTiles, kColumnWarps);
  using Sums = f32[kRows][2 * kColumns][4];

  int warp;

  DEVICE int row(int i) const { return warp % kRowWarps + i * kRowWarps; }
  DEVICE int column(int j) const { return warp / kRowWarps + j * kColumnWarps; }
  DEVICE bool has_row(int i) const { return (i + 1) * kRowWarps <= kRowTiles || row(i) < kRowTiles; }
  DEVICE bool has_column(int j) const { return (j + 1) * kColumnWarps <= kColumnTiles || column(j) < kColumnTiles; }

  /// `weights` holds each lane's fragments as [K tile][column tile][lane].
  template <int kTilesAlongK, int kLeftPitch>
  DEVICE void multiply(Sums& sums, u32 left, const char* weights) const {
    if (!has_row(0) || !has_column(0)) return;
    UNROLL
    for (int d = 0; d < kTilesAlongK; ++d) {
      // Tiles past the edge repeat the first: that is quicker than branching around them.
      u32 a[kRows][4];
      UNROLL
      for (int i = 0; i < kRows; ++i) {
        load_matrices(a[i], left + row(has_row(i) ? i : 0) * 16 * kLeftPitch + d * 32 + left_offset(kLeftPitch));
      }
      UNROLL
      for (int j = 0; j < kColumns; ++j) {
        const uint4 b =
            ((const uint4*)weights)[(d * kColumnTiles + column(has_column(j) ? j : 0)) * 32 + threadIdx.x % 32];
        UNROLL
        for (int i = 0; i < kRows; ++i) {
          warp_mma<T>(sums[i][2 * j], a[i], b.x, b.y);
          warp_mma<T>(sums[i][2 * j + 1], a[i], b.z, b.w);
        }
      }
    }
  }
};

/// An inner layer's epilogue for one lane's two channels: a bias that starts the sum, any maths, and a packed clamp.
template <class Layer>
struct Activation {
  static constexpr int kLoads = Layer::Maths::Loads::size;
  float2 values[1 + kLoads];

  /// The chunk's constants are FP32 rows: the bias, and then what the maths loads.
  DEVICE Activation(const char* constants, int first_channel) {
    UNROLL
    for (int i = 0; i <= kLoads; ++i) {
      values[i] = *(const float2*)(constants + (i * kChunk + first_channel + threadIdx.x % 4 * 2) * 4);
    }
  }
  DEVICE void start(f32 (&sums)[4]) const {
    sums[0] = values[0].x;
    sums[1] = values[0].y;
    sums[2] = values[0].x;
    sums[3] = values[0].y;
  }

  template <int... I>
  DEVICE u32 apply(const f32* pair, Sequence<I...>) const {
    return narrow_pair<T>(Layer::Maths::apply(pair[0], values[1 + I].x...),
                          Layer::Maths::apply(pair[1], values[1 + I].y...));
  }
  DEVICE u32 finish(const f32* pair) const {
    u32 packed = apply(pair, Indices<kLoads>());
    const u32 low = narrow_pair<T>(Layer::kLow, Layer::kLow), high = narrow_pair<T>(Layer::kHigh, Layer::kHigh);
    if constexpr (CAMSHAFT_ARCH < 800) {
      const auto clamped = [](f32 x) {
        if (Layer::kHasLow) x = op_max(x, f32(Layer::kLow));
        return Layer::kHasHigh ? op_min(x, f32(Layer::kHigh)) : x;
      };
      const auto halves = as<Vec<T, 2>>(packed);
      packed = narrow_pair<T>(clamped(widen(halves.at[0])), clamped(widen(halves.at[1])));
    } else if constexpr (is_same<T, f16>) {
      if (Layer::kHasLow) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(packed) : "r"(low));
      if (Layer::kHasHigh) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(packed) : "r"(high));
    } else {
      if (Layer::kHasLow) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(packed) : "r"(low));
      if (Layer::kHasHigh) asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(packed) : "r"(high));
    }
    return packed;
  }
};

/// Step 1, the 1x1 expansion. It covers kInputRows x kInputColumns pixels, starting inside the image.
struct Expansion : WarpTiling<tiles_of(kInputRows* kInputColumns, 16), kChunk / 16, kExpandRowWarps> {
  int targets[kRows][2];  ///< Offsets in `hidden`, or -1.

  static DEVICE At source(const Place& place, u32 pixel) {
    return {place.image, max(place.top, 0) + int(pixel / kInputColumns),
            max(place.left, 0) + int(pixel % kInputColumns), 0};
  }

  DEVICE Expansion(const Parameters& p, const Place& place, int warp) : WarpTiling{warp} {
    UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const int pixel = row(i / 2) * 16 + i % 2 * 8 + threadIdx.x % 32 / 4;
      const At at = source(place, pixel);
      const int y = at.i1 - place.top, x = at.i2 - place.left;
      const bool wanted = pixel < kInputRows * kInputColumns && at.i1 < p.in_rows && at.i2 < p.in_columns &&
                          y < kSpanRows && x < kSpanColumns;
      targets[i / 2][i % 2] = wanted ? hidden_offset(y, x) + int(threadIdx.x % 4) * 4 : -1;
    }
  }

  static DEVICE void fetch_inputs(u32 inputs, const Parameters& p, const Place& place) {
    share_tile<kInputRows * kInputColumns, 2 * kInputTiles, kThreads>(threadIdx.x, [&](int pixel, int piece) {
      At at = source(place, pixel);
      at.i3 = piece * 8;
      copy_to_shared(inputs + pixel * kInputPitch + piece * 16, p.x, at,
                     at.i1 < p.in_rows && at.i2 < p.in_columns && at.i3 < kInputChannels);
    });
  }

  DEVICE void run(char* hidden, u32 inputs, const char* chunk) const {
    const auto channel = [&](int j) { return column(has_column(j / 2) ? j / 2 : 0) * 16 + j % 2 * 8; };
    if (!has_row(0) || !has_column(0)) return;
    Sums sums;
    UNROLL
    for (int j = 0; j < 2 * kColumns; ++j) {
      const Activation<ExpandLayer> activation(chunk + kExpandConstantsAt, channel(j));
      UNROLL
      for (auto& each : sums) activation.start(each[j]);
    }
    multiply<kInputTiles, kInputPitch>(sums, inputs, chunk);
    UNROLL
    for (int j = 0; j < 2 * kColumns; ++j) {
      const Activation<ExpandLayer> activation(chunk + kExpandConstantsAt, channel(j));
      UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        const u32 pair = activation.finish(sums[i / 2][j] + i % 2 * 2);
        if (targets[i / 2][i % 2] >= 0) *(u32*)(hidden + targets[i / 2][i % 2] + channel(j) * 2) = pair;
      }
    }
  }
};

/// Replaces step 1 when there is no expansion. Channels past the end repeat the last 8, as the packed weights do.
DEVICE void fetch_hidden(u32 hidden, const Parameters& p, const Place& place, int first_channel) {
  share_tile<kSpanRows * kSpanColumns, kChunk / 8, kThreads>(threadIdx.x, [&](u32 pixel, int piece) {
    const int y = pixel / kSpanColumns, x = pixel % kSpanColumns;
    const At at = {place.image, place.top + y, place.left + x, min(first_channel + piece * 8, kHiddenChannels - 8)};
    copy_to_shared(hidden + hidden_offset(y, x) + piece * 16, p.x, at,
                   u32(at.i1) < u32(p.in_rows) && u32(at.i2) < u32(p.in_columns));
  });
}

// Step 2. A segment is 8 columns by kStripRows rows of outputs. A warp filters 8 channels of two segments at a time.
constexpr int kSegmentsAcross = tiles_of(kTileColumns, 8),
              kSegments = tiles_of(kTileRows, kStripRows) * kSegmentsAcross;
constexpr int kStripSpan = (kStripRows - 1) * kStrideRows + (kTapRows - 1) * kDilationRows + 1;
constexpr int kTapWords = (tiles_of(kTapRows * kTapColumns, 4) | 1) * 4;

/// The row of taps by which input row `y` of a strip reaches output row `r`, or -1.
constexpr DEVICE int tap_row(int y, int r) {
  const int reach = y - r * kStrideRows;
  return reach >= 0 && reach % kDilationRows == 0 && reach / kDilationRows < kTapRows ? reach / kDilationRows : -1;
}

/// Adds one piece of 8 input channels. The four matrices of a load are both segments at one row, and then at the next.
DEVICE void add_taps(f32 (&sums)[kStripRows][4], u32 from, const Vec<u32, kTapWords> taps) {
  UNROLL
  for (int x = 0; x < kTapColumns; ++x) {
    UNROLL
    for (int y = 0; y < kStripSpan; y += 2) {
      u32 a[4];
      const u32 address = from + hidden_offset(y, x * kDilationColumns);
      if (y + 1 < kStripSpan) {
        load_matrices(a, address);
      } else {
        load_two_matrices(a, address);
      }
      UNROLL
      for (int r = 0; r < kStripRows; ++r) {
        const int upper = tap_row(y, r), lower = tap_row(y + 1, r);
        if (upper >= 0 && lower >= 0) {
          warp_mma<T>(sums[r], a, taps.at[upper * kTapColumns + x], taps.at[lower * kTapColumns + x]);
        } else if (upper >= 0) {
          warp_mma_half<T>(sums[r], a[0], a[1], taps.at[upper * kTapColumns + x]);
        } else if (lower >= 0) {
          warp_mma_half<T>(sums[r], a[2], a[3], taps.at[lower * kTapColumns + x]);
        }
      }
    }
  }
}

/// Whether zero weights between groups may meet an infinity or NaN, and spread it to results that do not depend on it.
/// A clamped expansion gives no infinity, and a projection spreads each NaN over its pixel anyway.
constexpr bool kZerosMaySpread = kGroupChannels < 8 && !(kExpands && kProjects && ExpandLayer::kIsBounded);
/// Whether the projection's zero weights for channels past the end may meet an infinity.
constexpr bool kSpareChannelsMaySpread = kProjects && kHiddenChannels % kChunk != 0 && !FilterLayer::kIsBounded;

/// Whether an infinity or NaN may have spread to this lane's sums for one segment, whose first row is `y`. It would
/// reach every channel of each window that holds it, so it is enough to probe one channel of a few windows.
DEVICE bool may_have_spread(const f32 (&sums)[kStripRows][4], int half, int y) {
  constexpr bool kWindowsCover = kDilationRows == 1 && kTapRows >= kStrideRows && kTileRows % kStripRows == 0;
  constexpr int kEvery = kWindowsCover ? kTapRows / kStrideRows : 1;
  f32 probe = 0;
  UNROLL
  for (int r = 0; r < kStripRows; ++r) {
    if ((r % kEvery == 0 || r + 1 == kStripRows) && (kWindowsCover || y + r < kTileRows)) probe += sums[r][2 * half];
  }
  return !is_finite(probe);
}

/// The slow path for such sums. It filters this lane's two channels of one pixel with scalar arithmetic, so that no
/// other group's inputs take part.
DEVICE void filter_own_groups(f32 (&pair)[4], const char* hidden, const char* chunk, int y, int x, int first_channel) {
  constexpr int kPairs = tiles_of(kGroupChannels, 2);
  ROLLED for (int i = 0; i < kTapRows * kTapColumns * kGroupChannels; ++i) {
    const int tap = i / kGroupChannels;
    const int member = i % kGroupChannels;
    const int offset = hidden_offset(y * kStrideRows + tap / kTapColumns * kDilationRows,
                                     x * kStrideColumns + tap % kTapColumns * kDilationColumns);
    UNROLL
    for (int j = 0; j < 2; ++j) {
      const int channel = first_channel + threadIdx.x % 4 * 2 + j;
      const int input = channel - channel % kGroupChannels + member;
      const int word = (channel * kPairs + member / 2) * kTapWords + tap;
      const f32 weight = widen(((const T*)(chunk + kTapsAt))[word * 2 + input % 2]);
      pair[j] = fmaf(widen(((const T*)(hidden + offset))[input]), weight, pair[j]);
    }
  }
}

/// Filters 8 channels of two segments. `is_spare` says that the channels lie past the last real one.
DEVICE void filter_segments(char* filtered, const char* hidden, const char* chunk, int first_segment, int first_channel,
                            bool is_spare) {
  const int lane = threadIdx.x % 32;
  const Activation<FilterLayer> activation(chunk + kFilterConstantsAt, first_channel);
  f32 sums[kStripRows][4];
  UNROLL
  for (auto& each : sums) activation.start(each);

  const u32 segment = min(first_segment + lane / 8 % 2, kSegments - 1);
  const int column = min(int(segment % kSegmentsAcross) * 8 + lane % 8, kTileColumns - 1);
  constexpr u32 kGroupPieces = tiles_of(kGroupChannels, 8),
                kPairs = kGroupChannels >= 8 ? 4 : tiles_of(kGroupChannels, 2);
  const u32 from = shared_address(hidden) +
                   hidden_offset(segment / kSegmentsAcross * kStripRows * kStrideRows + lane / 16, 0) +
                   column * kPitch + first_channel / (8 * kGroupPieces) * kGroupPieces * 16;
  // Taps are packed as [piece][output channel][pair of its group's inputs], and then zeros for lanes outside the group.
  const bool in_group = lane % 4 / kPairs == lane / 8 / kPairs;
  UNROLL
  for (int piece = 0; piece < kGroupPieces; ++piece) {
    const int row = in_group ? (piece * kChunk + first_channel + lane / 4) * kPairs + lane % kPairs
                             : kGroupPieces * kChunk * kPairs;
    add_taps(sums, from + piece * 16, ((const Vec<u32, kTapWords>*)(chunk + kTapsAt))[row]);
  }

  UNROLL
  for (u32 half = 0; half < 2; ++half) {
    const int y = (first_segment + half) / kSegmentsAcross * kStripRows;
    const int x = (first_segment + half) % kSegmentsAcross * 8 + lane / 4;
    char* const to = filtered + (y * kTileColumns + x) * kPitch + first_channel * 2 + lane % 4 * 4;
    UNROLL
    for (int r = 0; r < kStripRows; ++r) {
      const u32 pair = kSpareChannelsMaySpread && is_spare ? 0 : activation.finish(sums[r] + 2 * half);
      if (x < kTileColumns && y + r < kTileRows) *(u32*)(to + r * kTileColumns * kPitch) = pair;
    }
    if constexpr (kZerosMaySpread) {
      if (!may_have_spread(sums, half, y) || x >= kTileColumns || (kSpareChannelsMaySpread && is_spare)) continue;
      ROLLED for (int r = 0; r < min(kStripRows, kTileRows - y); ++r) {
        f32 exact[4];
        activation.start(exact);
        filter_own_groups(exact, hidden, chunk, y + r, x, first_channel);
        *(u32*)(to + r * kTileColumns * kPitch) = activation.finish(exact);
      }
    }
  }
  if constexpr (kZerosMaySpread) __syncwarp();
}

/// Whether a pixel of the tile lies inside the output, and where.
DEVICE bool locate(const Parameters& p, const Place& place, u32 pixel, int channel, At& at) {
  at = {place.image, place.row + int(pixel / kTileColumns), place.column + int(pixel % kTileColumns), channel};
  return pixel < kPixels && at.i1 < p.rows && at.i2 < p.columns;
}

/// Replaces step 3 when there is no projection.
template <class Out>
DEVICE void store_filtered(const Out& out, const char* filtered, const Parameters& p, const Place& place,
                           int first_channel) {
  share_tile<kPixels, kChunk / 8, kThreads>(threadIdx.x, [&](int pixel, int piece) {
    At at;
    if (!locate(p, place, pixel, first_channel + piece * 8, at) || at.i3 >= kHiddenChannels) return;
    if constexpr (is_same<typename Out::Type, T>) {
      store<8>(out, at, as<Vec<T, 8>>(*(const uint4*)(filtered + pixel * kPitch + piece * 16)));
    }
  });
}

/// Step 3, the 1x1 projection. Each of the kSplit blocks has partial sums of all pixels, and owns some pixels' totals.
struct Projection : WarpTiling<tiles_of(kPixels, 16), tiles_of(kOutputChannels, 16), kProjectRowWarps> {
  static constexpr int kOwned = tiles_of(kPixels, kSplit), kSumPitch = tiles_of(kOutputChannels, 16) * 16 + 8;
  static constexpr int kPieces = kOutputChannels / kOutputWidth, kItems = tiles_of(kOwned * kPieces, kThreads);

  Sums sums = {};

  /// Sends each pixel's sums to the block that owns it, into `parts`: [sender][owned pixel][kSumPitch].
  DEVICE void send(f32* parts, int rank) const {
    UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const u32 pixel = row(i / 2) * 16 + i % 2 * 8 + threadIdx.x % 32 / 4;
      if (pixel >= kPixels) continue;
      f32* const to = parts + (rank * kOwned + pixel % kOwned) * kSumPitch + threadIdx.x % 4 * 2;
      UNROLL
      for (int j = 0; j < 2 * kColumns; ++j) {
        if (!has_column(j / 2)) continue;
        f32* const cell = to + column(j / 2) * 16 + j % 2 * 8;
        const float2 pair = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
        if constexpr (kClustered) {
          asm volatile(
              "{.reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1; st.shared::cluster.v2.f32 [remote], {%2, "
              "%3};}" ::"r"(shared_address(cell)),
              "r"(pixel / kOwned), "f"(pair.x), "f"(pair.y)
              : "memory");
        } else {
          *(float2*)cell = pair;
        }
      }
    }
  }

  DEVICE void finish(f32* parts, const Parameters& p, const Place& place) const {
    const auto find = [&](int item, At& at) {
      const u32 index = item * kThreads + threadIdx.x;
      return locate(p, place, place.rank * kOwned + index / kPieces, index % kPieces * kOutputWidth, at) &&
             index < kOwned * kPieces;
    };
    // The epilogue's operands arrive while the sums are exchanged, as far as registers allow.
    constexpr bool kLoadsAll = kItems <= 2, kLoadsLate = kItems <= 6;
    Parameters::epilogue_type::Values<kOutputWidth> values[kItems];
    At at;
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      if (!find(item, at)) continue;
      if (kLoadsAll) p.epilogue.load_early(values[item], at);
      if (kLoadsLate) p.epilogue.load_late(values[item], at);
    }
    if constexpr (kClustered) {
      asm volatile("barrier.cluster.wait;" ::: "memory");  // All of the cluster has started.
      send(parts, place.rank);
      // Not relaxed: every block's remote stores must land before their owner reads them or leaves.
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    } else {
      __syncthreads();  // `parts` takes the place of everything else.
      send(parts, 0);
      __syncthreads();
    }
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      if (!find(item, at)) continue;
      if (!kLoadsAll) p.epilogue.load_early(values[item], at);
      if (!kLoadsLate) p.epilogue.load_late(values[item], at);
      f32 total[kOutputWidth];
      sum_parts<kSplit>(total, parts + (item * kThreads + threadIdx.x) / kPieces * kSumPitch + at.i3,
                        kOwned * kSumPitch);
      store_result(p.epilogue, values[item], p.out, at, total);
    }
  }
};

extern "C" __global__ void CLUSTER_SIZE __launch_bounds__(kThreads, kResidentBlocks)
    inverted_residual(const Parameters p) {
  extern __shared__ __align__(16) char shared[];
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  u32 index = blockIdx.x;
  Place place;
  place.rank = take_index(index, kSplit);
  place.column = take_index(index, tiles_of(p.columns, kTileColumns)) * kTileColumns;
  place.row = take_index(index, tiles_of(p.rows, kTileRows)) * kTileRows;
  place.image = int(index);
  place.top = place.row * kStrideRows - p.top;
  place.left = place.column * kStrideColumns - p.left;
  if constexpr (kClustered) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");

  constexpr int kChunks = tiles_of(kHiddenChannels, kChunk), kMostSteps = tiles_of(kChunks, kSplit);
  const int steps = kChunks % kSplit == 0 ? kMostSteps : tiles_of(kChunks - place.rank, kSplit);
  const auto chunk_of = [&](int step) { return step * kSplit + place.rank; };
  const auto stage_of = [&](int step) { return shared + u32(step) % kStages * kStageBytes; };
  const auto fetch_weights = [&](int step) {
    const char* const from = p.chunks + chunk_of(step) * kChunkBytes;
    const u32 to = shared_address(stage_of(step));
    share_out<kChunkBytes / 16, kThreads>(threadIdx.x, [&](u32 i) { copy_async(to + i * 16, from + i * 16); });
  };
  const auto hidden_of = [&](int step) { return kExpands ? shared + kHiddenAt : stage_of(step) + kChunkBytes; };
  const auto fetch_activations = [&](int step) {
    if (!kExpands) fetch_hidden(shared_address(hidden_of(step)), p, place, chunk_of(step) * kChunk);
  };

  for (int step = 0; step < min(kStages, steps); ++step) fetch_weights(step);
  const Expansion expansion(p, place, warp);
  if (kExpands && (place.top < 0 || place.left < 0 || place.top + kSpanRows > p.in_rows ||
                   place.left + kSpanColumns > p.in_columns)) {
    share_out<hidden_offset(kSpanRows, 0) / 16, kThreads>(threadIdx.x, [&](u32 i) { ((uint4*)hidden_of(0))[i] = {}; });
  }
  await_inputs(p);
  if (kExpands) Expansion::fetch_inputs(shared_address(shared + kInputsAt), p, place);
  for (int step = 0; step < kStages; ++step) {
    if (step < steps) fetch_activations(step);
    commit_copies();
  }
  await_copies<kStages - 1>();
  __syncthreads();

  Projection projection{{warp}};
  char* const filtered = shared + kFilteredAt;
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
    const char* const chunk = stage_of(step);
    if (kExpands) expansion.run(hidden_of(step), shared_address(shared + kInputsAt), chunk);
    if (kExpands || step > 0) __syncthreads();
    if (step > 0) {
      if (kStages < kMostSteps && step - 1 + kStages < steps) {
        fetch_weights(step - 1 + kStages);
        fetch_activations(step - 1 + kStages);
      }
      commit_copies();
    }
    share_out<tiles_of(kSegments, 2) * (kChunk / 8), kWarps>(warp, [&](u32 item) {
      const int channel = item % (kChunk / 8) * 8;
      const bool is_spare = kHiddenChannels % kChunk != 0 && chunk_of(step) * kChunk + channel >= kHiddenChannels;
      filter_segments(filtered, hidden_of(step), chunk, item / (kChunk / 8) * 2, channel, is_spare);
    });
    await_copies<(kStages > 1 ? kStages - 2 : 0)>();
    __syncthreads();
    if (kProjects) {
      projection.multiply<kChunk / 16, kPitch>(projection.sums, shared_address(filtered), chunk + kProjectionAt);
    } else {
      store_filtered(p.out, filtered, p, place, chunk_of(step) * kChunk);
    }
  }
  if (kProjects) projection.finish((f32*)(shared + kPartsAt), p, place);
}
