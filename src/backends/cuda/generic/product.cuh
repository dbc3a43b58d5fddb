// Matrix products, convolutions and pooling on ordinary ALUs.
//
// Each factor is a matrix of (batch, row, depth), and the result one of (batch, row of the left, row of the right).
#pragma once
#include "codegen/strided.cuh"

/// A factor that lies in memory.
template <class Operand>
struct Matrix {
  using Element = typename Operand::Element;
  static constexpr int width = Operand::width;
  Operand operand;

  struct Row {
    Index offset;
  };
  DEVICE Row row(Index batch, Index row) const { return {operand.walk0(batch) + operand.walk1(row)}; }
  DEVICE bool load(const Row& row, Index depth, Vec<Element, width>& loaded) const {
    loaded = operand.load({0, 0, depth}, row.offset);
    return true;
  }
};

/// The windows of an image as a factor: (group, output pixel, tap and channel). `kWidth` channels are contiguous.
template <class T, int kWidth, int kAxes, bool kTransposed>
struct Patches {
  using Element = T;
  static constexpr int width = kWidth;
  struct Axis {
    Divisor outputs, taps, step;
    i64 dilation, before, after, size, stride;
  };
  T* data;
  i64 image_stride, group_stride, channel_stride;
  Divisor channels;
  Axis axes[kAxes];

  struct Row {
    Index offset, origin[kAxes];
  };

  DEVICE Row row(Index group, Index pixel) const {
    Row row;
    UNROLL
    for (int i = kAxes - 1; i >= 0; --i) {
      const Index output = axes[i].outputs.split(pixel), before = axes[i].before;
      row.origin[i] = kTransposed ? output + before : output * Index(axes[i].step.value) - before;
    }
    row.offset = pixel * Index(image_stride) + group * Index(group_stride);
    return row;
  }

  /// False for a tap that meets no input.
  DEVICE bool load(const Row& row, Index depth, Vec<T, kWidth>& loaded) const {
    using Offset = Wrapping<Index>;  // That of a tap outside may overflow.
    Offset offset = row.offset + channels.split(depth) * Index(channel_stride);
    bool inside = true;
    UNROLL
    for (int i = kAxes - 1; i >= 0; --i) {
      const Index reach = (i == 0 ? depth : axes[i].taps.split(depth)) * Index(axes[i].dilation);
      Index position = kTransposed ? row.origin[i] - reach : row.origin[i] + reach;
      if constexpr (kTransposed) inside &= position >= 0 && axes[i].step.split(position) == 0;
      inside &= Offset(position) < Offset(axes[i].size);
      offset += Offset(position) * Offset(axes[i].stride);
    }
    if (inside) loaded = load_vector<kWidth>(data + Index(offset));
    return inside;
  }

  /// How many of a window's taps are inside the padded input.
  DEVICE Index padded_taps(const Row& row) const {
    Index taps = 1;
    UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const Index room = Index(axes[i].size + axes[i].after) - row.origin[i], dilation = axes[i].dilation;
      taps *= min(Index(axes[i].taps.value), (room + dilation - 1) / dilation);
    }
    return taps;
  }
};

/// `Patches` of an image that passes through a `Formula` of the channel. Padding stays zero.
template <class Raw, class Maths>
struct Preprocessed {
  using Element = f32;
  using Row = typename Raw::Row;
  static constexpr int width = 1;
  Raw raw;
  Maths maths;

  DEVICE Row row(Index group, Index pixel) const { return raw.row(group, pixel); }
  DEVICE bool load(const Row& row, Index depth, Vec<f32, 1>& loaded) const {
    Vec<typename Raw::Element, 1> stored;
    if (!raw.load(row, depth, stored)) return false;
    loaded = maths({raw.channels.split(depth), 0, 0}, Vec<Wide<typename Raw::Element>, 1>{widen(stored.at[0])});
    return true;
  }
};

constexpr int kTileDepth = 16;

/// One thread's share in moving a factor's tiles to shared memory. Its vectors run along depth, or else along rows.
template <class Factor, class Acc, int kRows, int kThreads, bool kAlongDepth>
struct TileMover {
  static constexpr int kWidth = Factor::width, kSlots = kRows * kTileDepth / kWidth;
  static constexpr int kRounds = (kSlots + kThreads - 1) / kThreads, kRun = (kAlongDepth ? kTileDepth : kRows) / kWidth;
  using Tile = Acc[kTileDepth][kRows + 4];
  using Elements = Vec<typename Factor::Element, kWidth>;

  typename Factor::Row rows[kRounds];
  Elements held[kRounds];

  // Spare threads repeat the work of others.
  static DEVICE u32 slot(int round) {
    return kSlots < kThreads ? threadIdx.x % kSlots : round * kThreads + threadIdx.x;
  }
  static DEVICE int row_of(int round) { return kAlongDepth ? slot(round) / kRun : slot(round) % kRun * kWidth; }
  static DEVICE int depth_of(int round) { return kAlongDepth ? slot(round) % kRun * kWidth : slot(round) / kRun; }

  /// Rows past the end repeat the last ones, and their results are dropped.
  DEVICE TileMover(const Factor& factor, Index batch, Index first_row, Index row_count) {
    const Index last = row_count - (kAlongDepth ? 1 : kWidth);
    UNROLL
    for (int round = 0; round < kRounds; ++round) rows[round] = factor.row(batch, min(first_row + row_of(round), last));
  }

  DEVICE void fetch(const Factor& factor, Index first_depth, Index end) {
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      held[round] = {};
      if (first_depth + depth_of(round) < end) factor.load(rows[round], first_depth + depth_of(round), held[round]);
    }
  }

  DEVICE void put(Tile& tile) const {
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      UNROLL
      for (int e = 0; e < kWidth; ++e) {
        tile[depth_of(round) + (kAlongDepth ? e : 0)][row_of(round) + (kAlongDepth ? 0 : e)] =
            Acc(widen(held[round].at[e]));
      }
    }
  }
};

/// A block computes a tile, and a thread `kRowQuads` by `kColumnQuads` squares of 4 by 4. With depth in several parts,
/// the result's batches are numbered by part and then batch, and `SumOfParts` follows.
/// With `kLong`, a part may be too deep for a plain sum.
template <class Left, class Right, class Out, class Result, int kRows, int kColumns, int kRowQuads, int kColumnQuads,
          bool kLeftAlongDepth, bool kRightAlongDepth, bool kLong>
struct TiledProduct {
  using Acc = Wrapping<Wide<Result>>;
  static constexpr int kDown = kRows / kRowQuads / 4, kAcross = kColumns / kColumnQuads / 4, kThreads = kDown * kAcross;
  using LeftMover = TileMover<Left, Acc, kRows, kThreads, kLeftAlongDepth>;
  using RightMover = TileMover<Right, Acc, kColumns, kThreads, kRightAlongDepth>;

  Left left;
  Right right;
  Out out;
  i64 rows, columns, depth, part_depth;
  Divisor column_tiles, row_tiles, batches;

  DEVICE void run() const {
    __shared__ __align__(16) typename LeftMover::Tile left_tiles[2];
    __shared__ __align__(16) typename RightMover::Tile right_tiles[2];
    Index block = blockIdx.x;
    const Index first_column = column_tiles.split(block) * kColumns, first_row = row_tiles.split(block) * kRows;
    const Index out_batch = block, batch = batches.split(block);
    const Index begin = block * Index(part_depth), end = min(begin + Index(part_depth), Index(depth));
    // A warp covers 4 by 8 squares, so that each of its reads from shared memory takes one step.
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int column = (warp % (kAcross / 8) * 8 + lane % 8) * 4, row = (warp / (kAcross / 8) * 4 + lane / 8) * 4;

    LeftMover left_mover(left, batch, first_row, rows);
    RightMover right_mover(right, batch, first_column, columns);
    left_mover.fetch(left, begin, end);
    right_mover.fetch(right, begin, end);
    Acc acc[kRowQuads * 4][kColumnQuads * 4] = {};
    constexpr int kSpillDepth = 512;
    SpilledSums<Acc, kRowQuads * kColumnQuads * 16> spilled;
    int side = 0;
    for (Index k = begin; k < end; k += kTileDepth, side ^= 1) {
      if (kLong && k > begin && (k - begin) % kSpillDepth == 0) spilled.spill(acc[0], k - begin == kSpillDepth);
      left_mover.put(left_tiles[side]);
      right_mover.put(right_tiles[side]);
      __syncthreads();
      left_mover.fetch(left, k + kTileDepth, end);
      right_mover.fetch(right, k + kTileDepth, end);
      UNROLL
      for (int d = 0; d < kTileDepth; ++d) accumulate(acc, &left_tiles[side][d][row], &right_tiles[side][d][column]);
    }
    if (kLong && end - begin > kSpillDepth) spilled.restore(acc[0]);

    UNROLL
    for (int i = 0; i < kRowQuads * 4; ++i) {
      UNROLL
      for (int j = 0; j < kColumnQuads * 4; j += Out::width) {
        const At at = {out_batch, first_row + row + i / 4 * kDown * 4 + i % 4,
                       first_column + column + j / 4 * kAcross * 4 + j % 4};
        Vec<Wide<Result>, Out::width> sums;
        UNROLL
        for (int e = 0; e < Out::width; ++e) sums.at[e] = acc[i][j + e];
        if (at.in[1] < Index(rows) && at.in[2] < Index(columns)) out.store(at, sums);
      }
    }
  }

  static DEVICE void accumulate(Acc (&acc)[kRowQuads * 4][kColumnQuads * 4], const Acc* left, const Acc* right) {
    Vec<Acc, 4> a[kRowQuads], b[kColumnQuads];
    UNROLL
    for (int i = 0; i < kRowQuads; ++i) a[i] = *reinterpret_cast<const Vec<Acc, 4>*>(left + i * kDown * 4);
    UNROLL
    for (int j = 0; j < kColumnQuads; ++j) b[j] = *reinterpret_cast<const Vec<Acc, 4>*>(right + j * kAcross * 4);
    UNROLL
    for (int i = 0; i < kRowQuads * 4; ++i) {
      UNROLL
      for (int j = 0; j < kColumnQuads * 4; ++j) acc[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
    }
  }
};

/// Adds up the dense partial results of a `TiledProduct`, in a fixed order.
template <class Out, class Result>
struct SumOfParts {
  Wide<Result>* partials;
  Out out;
  i64 parts, count;
  Divisor columns, rows;

  DEVICE void run() const {
    Index position = thread_number() * Out::width;
    if (position >= Index(count)) return;
    CompensatedSum<Wide<Result>> totals[Out::width] = {};
#pragma unroll 4
    for (int part = 0; part < int(parts); ++part) {
      const auto partial = load_vector<Out::width>(partials + part * count + position);
      UNROLL
      for (int e = 0; e < Out::width; ++e) totals[e].add(partial.at[e]);
    }
    Vec<Wide<Result>, Out::width> sums;
    UNROLL
    for (int e = 0; e < Out::width; ++e) sums.at[e] = totals[e].value;
    const Index column = columns.split(position), row = rows.split(position);
    out.store({position, row, column}, sums);
  }
};

/// A thread for each result, for convolutions whose groups are too narrow to fill a tile.
template <class Left, class Right, class Out, class Result, bool kLong>
struct DirectProduct {
  Left left;
  Right right;
  Out out;
  i64 count, depth;
  Divisor columns, batches;

  DEVICE void run() const {
    using Acc = Wrapping<Wide<Result>>;
    Index row = thread_number();
    if (row >= Index(count)) return;
    const Index column = columns.split(row), batch = batches.split(row);
    const auto left_row = left.row(batch, row);
    const auto right_row = right.row(batch, column);
    CompensatedSum<Acc> sum = {};
#pragma unroll 3
    for (Index k = 0; k < Index(depth); k += Left::width) {
      Vec<typename Left::Element, Left::width> a = {};
      Vec<typename Right::Element, Left::width> b;
      left.load(left_row, k, a);
      right.load(right_row, k, b);
      UNROLL
      for (int e = 0; e < Left::width; ++e) {
        const Acc term = Acc(widen(a.at[e])) * Acc(widen(b.at[e]));
        if constexpr (kLong) {
          sum.add(term);
        } else {
          sum.value += term;
        }
      }
    }
    out.store({batch, row, column}, Vec<Wide<Result>, 1>{Wide<Result>(sum.value)});
  }
};

enum PoolKind { kPoolMax, kPoolMean, kPoolMeanWithPadding };

/// A thread for each few channels of an output pixel. Each channel is a group of `Image`, and `Out` is (pixel,
/// channel).
template <class Image, class Out, PoolKind kKind>
struct Pooling {
  Image image;
  Out out;
  i64 count, taps;
  Divisor channels;

  DEVICE void run() const {
    using T = Wide<typename Image::Element>;
    using Acc = Choose<is_float<T> || kKind == kPoolMax, T, i64>;
    Index pixel = thread_number() * Out::width;
    if (pixel >= Index(count)) return;
    const Index channel = channels.split(pixel);
    const auto row = image.row(channel, pixel);
    Vec<Acc, Out::width> acc;
    UNROLL
    for (Acc& value : acc.at) value = lowest<Acc>();
    CompensatedSum<Acc> sums[Out::width] = {};
    Index inside = 0;
#pragma unroll 3
    for (Index tap = 0; tap < Index(taps); ++tap) {
      Vec<typename Image::Element, Out::width> loaded;
      if (!image.load(row, tap, loaded)) continue;
      ++inside;
      UNROLL
      for (int e = 0; e < Out::width; ++e) {
        const Acc x = widen(loaded.at[e]);
        if constexpr (kKind == kPoolMax) {
          acc.at[e] = op_max(acc.at[e], x);
        } else {
          sums[e].add(x);
        }
      }
    }
    if constexpr (kKind != kPoolMax) {
      const Acc divisor = kKind == kPoolMean ? inside : image.padded_taps(row);
      UNROLL
      for (int e = 0; e < Out::width; ++e) acc.at[e] = op_div(sums[e].value, divisor);
    }
    out.store({pixel, channel}, acc);
  }
};
