// Inner loops that read a large operand once, where it lies: packed weights, and the rows of a float matrix.
#pragma once

#include "backends/cpu/simd/simd.h"

namespace camshaft::core::cpu {

/// How the weights of a `QuantizedMatMul` are packed.
struct Packing {
  int64_t bits, depth, group_size;
  /// Rounded activations have a scale for each unit of this many. It is a power of two that divides the group's size.
  int64_t unit;

  int64_t row_bytes() const { return depth * bits / 8; }
  int64_t groups() const { return depth / group_size; }
  /// A chunk is one vector of weights. The last of a row may run on into the next row.
  int64_t chunk_size(int64_t lanes) const { return lanes * 32 / bits; }
  int64_t chunks(int64_t lanes) const { return ceil_div(depth, chunk_size(lanes)); }
};

/// Activations as 16-bit integers.
struct Rounded {
  int16_t* steps;
  float* scales;  ///< One for each unit. It is NaN where the unit holds an infinity or NaN.
};

/// The rows of weights that `PackedRows` takes at a time.
constexpr int64_t kRowsAtOnce = 4;
/// The room that one chunk of a prepared row of activations needs.
constexpr int64_t kPreparedVectors = 8;

/// One row of activations by a multiple of `kRowsAtOnce` rows of weights. Up to a vector past the end of the weights,
/// scales and zero points is read, and has no effect.
struct PackedRows {
  const float* prepared;
  const uint8_t* weights;
  const float *scales, *zero_points;  ///< The second may be null.
  /// For each chunk, the first group that it holds, and for each of its lanes the group counted from that.
  const int32_t *first_groups, *lane_groups;
  int64_t row_bytes, groups, chunks, count;
  float* out;
};

struct PackedRowLoops {
  /// Lays out one row of activations as `multiply` reads it. `x` and `scratch` are padded with zeros to whole chunks.
  void (*prepare)(const Packing& packing, const float* x, Rounded scratch, float* prepared);
  /// By whether there are zero points.
  void (*multiply[2])(const PackedRows&);
};

/// The vectors in a row of a panel of weights.
constexpr int64_t kPanelVectors = 2;

/// Part of a panel, as 4-byte words of packed weights [words][columns], with its scales and any zero points
/// [groups][columns].
struct PackedPanel {
  const int32_t* words;
  const float *scales, *zero_points;
  int64_t first, depth;  ///< Which weights of each row it holds. The scales are those of the whole row.
};

/// Rows of rounded activations by a panel of pairs of 16-bit weights.
struct PackedTile {
  Rounded x;
  int64_t steps_pitch, scales_pitch;
  const int32_t* pairs;
  float* out;
  int64_t rows, columns, out_pitch;
};

struct PackedTileLoops {
  /// Rounds one row, in the order that `expand_pairs` gives the weights.
  void (*round)(const Packing& packing, const float* x, Rounded out);
  /// The zero points must be whole numbers.
  void (*expand_pairs)(const Packing& packing, const PackedPanel& panel, int32_t* pairs);
  void (*expand_floats)(const Packing& packing, const PackedPanel& panel, float* weights);
  /// By whether it uses VNNI. It adds to the output unless the panel is the first of its rows.
  void (*multiply[2])(const Packing& packing, const PackedPanel& panel, const PackedTile& tile);
};

/// The most rows of x in `FloatRows`.
constexpr int64_t kMostFewRows = 4;

/// A few rows of FP32, and a matrix of any float type whose rows are contiguous. Pitches count elements.
struct FloatRows {
  const float* x;
  int64_t x_rows, x_pitch;
  const void* matrix;
  int64_t rows, columns, pitch;
  float* out;
  int64_t out_pitch;
  /// If not zero, what is read next lies this many bytes after the matrix, and is fetched on the way.
  int64_t next = 0;
};

struct FloatRowLoops {
  /// x by the matrix's transpose.
  void (*dot)(const FloatRows&);
  /// x by the matrix.
  void (*weigh)(const FloatRows&);
  void (*widen)(const void* source, int64_t count, float* target);
};

struct StreamingLoops {
  /// For 4 and 8 bits: with FP32 activations, then rounded ones, then those with VNNI.
  const PackedRowLoops (&packed_rows)[2][3];
  const PackedTileLoops& packed_tiles;
  /// For FP32, FP16 and BF16.
  const FloatRowLoops (&float_rows)[3];

  const FloatRowLoops& rows_of(DType dtype) const {
    return float_rows[dtype == DType::f32 ? 0 : dtype == DType::f16 ? 1 : 2];
  }
};

const StreamingLoops& streaming_loops(const Simd& simd);

}  // namespace camshaft::core::cpu
