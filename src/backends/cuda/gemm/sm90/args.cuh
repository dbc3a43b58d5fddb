// The parameters of the wgmma kernels. The host includes this file too, so both sides have one layout.
#pragma once

constexpr int kMaxRowAxes = 4, kMaxStrided = 6;
constexpr int kMaxInputStages = 16, kMaxWeightStages = 24, kMaxSlots = 8;
/// The start of shared memory holds the barriers.
constexpr int kBarrierBytes = 1024;
/// A staged epilogue moves its output in chunks of this many rows and columns, each through one slot of shared memory.
/// A chunk of bytes may have twice the columns.
constexpr int kChunk = 64;

/// Where a column goes in the packed weights. wgmma gives each of four lanes two columns in every eight, and this order
/// makes a lane's columns runs of `run` neighbours instead, which it can store as vectors.
constexpr int packed_column(int column, int run) {
  const int within = column % (4 * run);
  return column - within + within % run / 2 * 8 + within / run * 2 + within % 2;
}

/// How TMA loads the A operand. Arrays are {across, down, deep}, and only a volume has the last.
struct SourceArgs {
  TensorMap map;
  Divisor width, height, depth;  ///< The grid of pixels that rows count through.
  Divisor taps_across, taps_down, taps_deep;
  int loads, is_im2col;
  int stride[3], dilation[3], before[3];
};

/// An operand that threads address themselves. Strides are in elements.
struct StridedArgs {
  void* data;
  long long row_strides[kMaxRowAxes], column_stride;
};

/// An epilogue's operands. The host fills in the longest form, and a kernel takes the prefix that its `kStrided` needs.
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
  /// [batch][step][part][padded column][K of one step], swizzled as shared memory wants it. Each tile's columns are
  /// followed by its gate's.
  const char *weights, *second_gemm_weights;
  ByteRange next_weights;
  TensorMap weight_maps[2];  ///< In place of `weights`, with `kMapsWeights`. The second is a gate's.
  Divisor column_tiles, row_tiles, group_columns;
  int group_channels;
  int row_step;  ///< From one tile's first row to the next one's.
  /// A work item is one cluster's output tile. With a second GEMM it is `parts` tiles, which span all columns.
  int items, parts, padded_columns;
  /// A work item loads the A operand `loads` times. With a halo, each load serves every tap. The shifts, in units of 16
  /// bytes, then lead to the next tap, and from the end of a row of taps to the next row.
  int loads, taps_down, shift_across, shift_down;
  int pieces, piece_rows;  ///< The TMA boxes that make up one load.
  int input_stages, weight_stages, slots;
  int inputs_at, weights_at, column_values_at;  ///< Offsets in shared memory.
  int weights_are_constant, weights_stay, is_reversed;
};

/// A GEMM's role in a fused norm: it sums the rows that it writes, or normalises those that it reads, and may also
/// store the norm's result. See gemm/sm90/norm/norm.cuh.
enum class NormPart { none, measure, apply, apply_and_store };

struct NormArgs {
  /// For each row, the sum and the sum of squares of each of its `parts`, padded to an even number of parts.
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

constexpr int kMaxGatherAxes = 6, kGatherKAxes = 3, kGatherThreads = 256;

/// A step along this axis moves `stride` elements, which is `down` and `across` pixels in the image.
struct GatherAxis {
  Divisor size;
  long long stride;
  int down, across;
};

/// The copy that gemm/sm90/gather.cuh makes. Axes are innermost first.
struct GatherArgs {
  /// Where the first row starts, in elements. Padding makes it negative.
  long long start;
  GatherAxis row_axes[kMaxGatherAxes], k_axes[kGatherKAxes];
  Divisor rows, vectors;  ///< A row is written as this many 16-byte vectors, with zeros after `k_size` elements.
  int row_rank, k_size;
  int top, left, height, width;
  int reads_vectors, rows_are_inner;
  /// When `row_bytes` is not zero, rows are [batch][tap][column] and go to the layout of `GemmArgs::weights`.
  Divisor columns, taps;
  int row_bytes, padded_columns, run;
};

constexpr int kStemThreads = 128, kStemChannels = 64;
