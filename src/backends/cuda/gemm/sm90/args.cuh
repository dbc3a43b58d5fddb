// The parameters of the wgmma kernels. The host includes this file too, so both sides have one layout.
#pragma once

constexpr int kMaxRowAxes = 4, kMaxStrided = 6;
constexpr int kMaxInputStages = 16, kMaxWeightStages = 24, kMaxSlots = 8;
/// The start of shared memory holds the barriers.
constexpr int kBarrierBytes = 1024;
/// A staged epilogue moves its output in squares of this size, each through one slot of shared memory.
constexpr int kChunk = 64;

/// wgmma gives each of four lanes two columns in every eight. Weights are packed in an order that makes a lane's
/// columns runs of `run` neighbours instead. This is where a column goes.
constexpr int packed_column(int column, int run) {
  const int within = column % (4 * run);
  return column - within + within % run / 2 * 8 + within / run * 2 + within % 2;
}

/// Where the left operand's rows come from. Pairs are {across, down}.
struct SourceArgs {
  TensorMap map;
  Divisor width, height;  ///< The grid of pixels that rows count through.
  Divisor taps_across, taps_down;
  int loads, is_im2col;
  int stride[2], dilation[2], before[2];
};

/// An operand that threads address themselves. Strides are in elements.
struct StridedArgs {
  void* data;
  long long row_strides[kMaxRowAxes], column_stride;
};

/// A kernel declares only as many strided operands as it has, and takes that much of the host's full-length copy.
template <int kStrided>
struct OutputArgs {
  TensorMap map, residual;
  /// The per-column constants as FP32, [chunk][operand][kChunk].
  const float* column_values;
  Divisor row_sizes[kMaxRowAxes - 1];  ///< Of all row axes but the outermost.
  int rows, columns;
  int valid_height, valid_width;  ///< The part of a halo tactic's grid that is not padding.
  StridedArgs direct, strided[kStrided > 0 ? kStrided : 1];
};

struct GemmArgs {
  /// [batch][step][padded column][depth], swizzled as shared memory wants it.
  const char *weights, *second_gemm_weights;
  ByteRange next_weights;
  Divisor column_tiles, row_tiles, group_columns;
  int group_channels;
  /// An item is a cluster's tile. With a second GEMM it is `parts` tiles, which span all columns.
  int items, parts, padded_columns;
  /// An item loads the left operand `loads` times. With a halo, each load serves a step of weights for each tap, and
  /// the shifts, in units of 16 bytes, lead to the next tap and from the end of a row of taps to the next row.
  int loads, taps_down, shift_across, shift_down;
  int pieces, piece_rows;  ///< The TMA boxes that make up one load.
  int input_stages, weight_stages, slots;
  int inputs_at, weights_at, column_values_at;  ///< Offsets in shared memory.
  int weights_are_constant, weights_stay, is_reversed;
};

/// What a product does for a norm of the rows that it writes or reads. See gemm/sm90/norm/norm.cuh.
enum class NormPart { none, measure, apply, apply_and_store };

struct NormArgs {
  /// For each row, the sum and the sum of squares of each of its `parts`, of which there is room for an even number.
  float* sums;
  int parts, length, centers;
  /// The weights are held multiplied by a power of two, and `unscale` undoes that.
  float epsilon, unscale;
  // For storing the norm's result. Each block of a row of tiles takes `vectors_each` vectors of 8 columns.
  int vectors_each;
  const void* input;
  void* output;
  const float* affine;  ///< [vector][8 gains, then 8 shifts].
};

constexpr int kMaxGatherAxes = 6, kGatherDepthAxes = 3, kGatherThreads = 256;

/// A step along this axis moves `stride` elements, which is `down` and `across` pixels in the image.
struct GatherAxis {
  Divisor size;
  long long stride;
  int down, across;
};

/// Axes are innermost first.
struct GatherArgs {
  /// Where the first row starts, in elements. Padding makes it negative.
  long long start;
  GatherAxis row_axes[kMaxGatherAxes], depth_axes[kGatherDepthAxes];
  Divisor rows, vectors;  ///< A row is written as this many 16-byte vectors, with zeros after `depth` elements.
  int row_rank, depth;
  int top, left, height, width;
  int reads_vectors, rows_are_inner;
  /// When `row_bytes` is not zero, rows are [batch][tap][column] and go to the layout of `GemmArgs::weights`.
  Divisor columns, taps;
  int row_bytes, padded_columns, run;
};

constexpr int kStemThreads = 128, kStemChannels = 64;
