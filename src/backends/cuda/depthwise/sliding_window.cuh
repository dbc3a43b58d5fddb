// Depthwise convolution and pooling of a channels-last tensor [images, rows, columns, channels].
//
// A thread computes kTileRows x kTileColumns outputs of kWidth channels, and reads each input under them once.
// depthwise/sliding_window.cpp defines the constants and `Parameters`.
#pragma once
#include "operands/four_axes.cuh"

using Acc = Wide<T>;
using Piece = Vec<T, kWidth>;
using Tile = Acc[kTileRows][kTileColumns][kWidth];

/// A large window is walked one row of taps at a time, so that its code stays small.
constexpr int kUnrolledRows = kUnrolled ? kTapRows : 1;
constexpr int kSpanRows = (kTileRows - 1) * kStrideRows + (kUnrolledRows - 1) * kDilationRows + 1;
constexpr int kSpanColumns = (kTileColumns - 1) * kStrideColumns + (kTapColumns - 1) * kDilationColumns + 1;

using Weights = Acc[kUnrolledRows][kTapColumns][kWidth];

/// Weights are packed as [taps, channels].
DEVICE void load_weights(Weights& weights, const Parameters& p, int first_row, int channel) {
  const T* const first = p.weights + first_row * kTapColumns * p.channels + channel;
  UNROLL
  for (int tap = 0; tap < kUnrolledRows * kTapColumns; ++tap) {
    const auto piece = load_vector<kWidth>(first + tap * p.channels);
    UNROLL
    for (int i = 0; i < kWidth; ++i) weights[tap / kTapColumns][tap % kTapColumns][i] = widen(piece.at[i]);
  }
}

DEVICE Acc identity() { return kMax ? lowest<Acc>() : Acc(0); }

/// Adds the inputs from `corner` on, which may lie outside the image. Loads that no tap uses are dead code.
DEVICE void add_inputs(Tile& tile, const Parameters& p, const Weights& weights, At corner) {
  Acc identities[kWidth];
  UNROLL
  for (Acc& x : identities) x = identity();
  const auto padding = as<Words<T, kWidth>>(narrow_all<T>(identities));
  UNROLL
  for (int y = 0; y < kSpanRows; ++y) {
    Words<T, kWidth> row[kSpanColumns];
    UNROLL
    for (int x = 0; x < kSpanColumns; ++x) {
      const At at = {corner.i0, corner.i1 + y, corner.i2 + x, corner.i3};
      const bool inside = u32(at.i1) < u32(p.in_rows) && u32(at.i2) < u32(p.in_columns);
      row[x] = inside ? as<Words<T, kWidth>>(load<kWidth>(p.x, at)) : padding;
    }
    UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      const int reach = y - r * kStrideRows;
      if (reach < 0 || reach % kDilationRows != 0 || reach / kDilationRows >= kUnrolledRows) continue;
      UNROLL
      for (int tap = 0; tap < kTapColumns; ++tap) {
        UNROLL
        for (int c = 0; c < kTileColumns; ++c) {
          const auto piece = as<Piece>(row[c * kStrideColumns + tap * kDilationColumns]);
          UNROLL
          for (int i = 0; i < kWidth; ++i) {
            Acc& acc = tile[r][c][i];
            const Acc x = widen(piece.at[i]);
            acc = kMax ? op_max(acc, x) : kConvolves ? acc + x * weights[reach / kDilationRows][tap][i] : acc + x;
          }
        }
      }
    }
  }
}

/// How many of the taps from position `first` on lie in [begin, end).
template <int kTaps, int kDilation>
DEVICE int taps_within(int first, int begin, int end) {
  int count = 0;
  UNROLL
  for (int tap = 0; tap < kTaps; ++tap) count += first + tap * kDilation >= begin && first + tap * kDilation < end;
  return count;
}

DEVICE int mean_divisor(const Parameters& p, int row, int column) {
  return taps_within<kTapRows, kDilationRows>(row * kStrideRows - p.top, kCountsPadding ? -p.top : 0,
                                              p.in_rows + (kCountsPadding ? p.bottom : 0)) *
         taps_within<kTapColumns, kDilationColumns>(column * kStrideColumns - p.left, kCountsPadding ? -p.left : 0,
                                                    p.in_columns + (kCountsPadding ? p.right : 0));
}

extern "C" __global__ void __launch_bounds__(kThreads) sliding_window(const Parameters p) {
  u32 index = blockIdx.x * kThreads + threadIdx.x;
  const int channel = take_index(index, p.channels / kWidth) * kWidth;
  const int column = take_index(index, tiles_of(p.columns, kTileColumns)) * kTileColumns;
  const int row = take_index(index, tiles_of(p.rows, kTileRows)) * kTileRows, image = int(index);
  const bool active = blockIdx.x * kThreads + threadIdx.x < p.tiles;

  Weights weights;
  Parameters::epilogue_type::Values<kWidth> values;
  if (kConvolves && kUnrolled) load_weights(weights, p, 0, channel);
  p.epilogue.load_early(values, {0, 0, 0, channel});
  await_inputs(p);
  if (!active) return;

  Tile tile;
  UNROLL
  for (int i = 0; i < kTileRows * kTileColumns; ++i) {
    UNROLL
    for (Acc& acc : tile[i / kTileColumns][i % kTileColumns]) acc = identity();
  }
  _Pragma("unroll 1") for (int tap = 0; tap < kTapRows; tap += kUnrolledRows) {
    if (kConvolves && !kUnrolled) load_weights(weights, p, tap, channel);
    add_inputs(tile, p, weights,
               {image, row * kStrideRows + tap * kDilationRows - p.top, column * kStrideColumns - p.left, channel});
  }

  UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    UNROLL
    for (int c = 0; c < kTileColumns; ++c) {
      const At at = {image, row + r, column + c, channel};
      if ((p.rows % kTileRows != 0 && at.i1 >= p.rows) || (p.columns % kTileColumns != 0 && at.i2 >= p.columns))
        continue;
      if (!kMax && !kConvolves) {
        const f32 share = 1.f / f32(mean_divisor(p, at.i1, at.i2));
        UNROLL
        for (Acc& acc : tile[r][c]) acc *= share;
      }
      p.epilogue.load_late(values, at);
      store_result(p.epilogue, values, p.out, at, tile[r][c]);
    }
  }
}
