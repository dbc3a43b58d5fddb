// The inner loops, compiled once for each instruction set. Everything else calls them through these tables.
// None reads or writes past the elements that it is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "ir/expr.h"

namespace camshaft::core::cpu {

/// The most FP32 lanes in any instruction set's vector.
constexpr int64_t kMaxLanes = 16;

/// Rows of adjacent elements.
struct Block {
  std::byte* data;
  int64_t pitch;  ///< Bytes from one row to the next.
  /// Column i is at `i & mask`. With zero, each row is one value, stored `kMaxLanes` times.
  int64_t mask = -1;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * pitch);
  }
};

/// One step of a register chain, which changes a running value. It rounds just as the instructions that it stands for.
struct Action {
  enum class Kind : uint8_t {
    load,         ///< The first action.
    add_integer,  ///< These three take the value's bits as int32.
    sub_integer,
    to_real,
    add,  ///< These four take the operand, or else the constant.
    sub,
    mul,
    div,
    add_scaled,  ///< Adds (operand - zero) * constant.
    clamp_below,
    clamp_above,
    round,
    narrow,  ///< Casts to `type` and back.
    store,   ///< The last action.
  };

  Kind kind;
  DType type =
      DType::f32;  ///< Of the operand or result. Bytes, FP16 and BF16 are converted, and other types only moved.
  int8_t operand = -1;
  bool rounds = false;  ///< Whether a store of bytes rounds first.
  float constant = 0, zero = 0;
};

constexpr size_t kMaxLoopInputs = 8;

/// One elementwise instruction, or a register chain, over a block. `out` may be one of `in`.
struct LoopArguments {
  Block out;
  const Block* in;
  int64_t rows, columns;
  DType from, to;         ///< For conversions.
  const Action* actions;  ///< For a register chain.
};
using Loop = void (*)(const LoopArguments&);

struct ElementwiseLoops {
  /// Null where the opcode has no vector loop for the carrier `type`. Bools are int32 zeros and ones.
  Loop (*for_opcode)(Opcode opcode, DType type);
  Loop register_chain;
  /// Null where the cast has no vector loop.
  Loop (*for_conversion)(DType from, DType to);
  /// Element (r, c) of `source` goes to (c, r) of `target`. Elements have 4 bytes, and pitches count elements.
  void (*transpose)(const float* source, int64_t source_pitch, float* target, int64_t target_pitch, int64_t rows,
                    int64_t columns);
  float (*sum)(const float* x, int64_t count);
  /// It skips NaNs.
  float (*largest)(const float* x, int64_t count);
  /// Writes exp(x - shift), which must not overflow, and returns the sum. Results too small to be normal are zero.
  float (*exp_and_sum)(const float* x, float shift, float* out, int64_t count);
  /// The sum of (x - centre) squared.
  float (*spread)(const float* x, float centre, int64_t count);
  /// Writes (x - shift) * scale.
  void (*rescale)(const float* x, float shift, float scale, float* out, int64_t count);
};

/// What a kernel does to its sums while they are in registers: clamp(sum + bias + residual). NaN passes through.
struct TileEpilogue {
  const float* bias = nullptr;      ///< One for each column.
  const float* residual = nullptr;  ///< Laid out like the result.
  int64_t residual_pitch = 0;
  bool clamps_below = false, clamps_above = false;
  float low = 0, high = 0;
};

/// A GEMM microkernel's arguments: some rows by one panel of columns. Pitches and offsets count elements. Row r sums,
/// over taps t and k below `k_size`, `a[t * tap_pitch + r][a_offset + k]` times the next row of `b`.
struct Tile {
  const void* const* a;
  int64_t taps, tap_pitch, a_offset, k_size;
  const void* b;  ///< Rows of whole vectors, with no gaps.
  void* c;
  int64_t c_pitch;
  int64_t columns;
  bool accumulate;  ///< Adds to what `c` holds.
  bool is_cold;     ///< Whether `c` and the residual are worth fetching ahead.
  TileEpilogue tile_epilogue;
  /// Memory to fetch ahead, `prefetch_step` bytes for each row of `b` and each pass over it. The loop advances it.
  mutable const std::byte* prefetch;
  int64_t prefetch_step;
};
/// Computes the rows in [first, end), which are a multiple of those that it holds in registers.
using TileLoop = void (*)(const Tile&, int64_t first, int64_t end);

constexpr int kMaxTileRows = 6, kMaxTileVectors = 4;

/// Rows of A to copy into one block. Each gets its taps side by side, and then zeros up to `padded_k_size`.
struct Gathering {
  const void* const* a;  ///< As in a `Tile` whose tap pitch is `rows`.
  int64_t rows, taps, k_size;
  float* target;
  int64_t pitch;
};
constexpr int64_t padded_k_size(int64_t k_size) { return (k_size + 15) & ~15; }
/// An odd number of cache lines, so that rows do not compete for one set.
constexpr int64_t gathered_pitch(int64_t k_size, int64_t copies) {
  return (padded_k_size(k_size) * copies + (copies > 1 ? 16 : 0)) | 16;
}

struct TileLoops {
  int lanes;
  /// By rows - 1 and vectors - 1. Null where the registers do not suffice.
  TileLoop tile[kMaxTileRows][kMaxTileVectors];
  /// If it is set, the tiles take only rows that it has just gathered on the same thread, and all of K at once.
  void (*gather)(const Gathering&) = nullptr;
  int gathered_copies = 0;  ///< The room that a gathered row needs, as a multiple of its length.
  int row_grain = 1;        ///< Tiles may read gathered rows up to a multiple of this.
  double speed = 1;         ///< Their speed in words of K, relative to the FP32 tiles.
  bool has_fp32_sums = false;
};

/// Tiles whose elements are four 8-bit integers along K, with int32 sums. The weights in `b` are signed.
struct ByteLoops {
  const TileLoops *unsigned_a = nullptr, *signed_a = nullptr;
};

struct WinogradLoops;

/// Tiles whose elements are 4-byte words of several values along K. Each is null where the processor lacks it. With
/// int32 sums, a `TileEpilogue` adds int32 and never clamps.
struct DotLoops {
  const TileLoops* pairs = nullptr;  ///< Two int16.
  const TileLoops* vnni_pairs = nullptr;
  /// For pairs that hold bytes. It is exact while the true sums are below `kLargestWinogradSum` in magnitude.
  const WinogradLoops* pair_winograd = nullptr;
  ByteLoops guarded = {};                    ///< Bytes without VNNI. For signed `a`, add 128 to the weights.
  const TileLoops* centred = nullptr;        ///< The same, for unsigned `a` far from zero. Add 128 to the weights.
  double speed_without_vnni = 1;             ///< The rate of those and of `pairs`, as a multiple of Intel's.
  ByteLoops vnni = {};                       ///< It adds 128 to signed `a`.
  const TileLoops* vnni_gathered = nullptr;  ///< For signed `a`, to which it adds 128 just once.
  const TileLoops* halves = nullptr;         ///< Two BF16.
  double halves_speed = 0;                   ///< Its peak rate, as a multiple of FP32's.
  ByteLoops amx = {};
  const TileLoops* amx_halves = nullptr;
};
constexpr int64_t kLargestWinogradSum = 1 << 25;

/// The output pixels that a depthwise strip computes at once.
constexpr int64_t kStripPixels = 7;

/// Neighbouring output pixels of a grouped convolution whose groups have as many outputs as inputs, a number that
/// divides a vector's lanes. It covers all channels, of which there is at least a vector.
struct Strip {
  /// For each row of taps, its input pixels from left to right: (kStripPixels - 1) * stride + width of them.
  const float* const* pixels;
  /// For each row of taps, [width][group] vectors, `weight_pitch` apart. Each channel moves them by `channel_pitch`.
  const float* const* weights;
  int64_t weight_pitch, channel_pitch;
  int64_t tap_rows, channels, group;
  /// It does `repeats` strips in a row, each `advance` elements further into the input.
  int64_t repeats, advance;
  float* out;
  int64_t out_pitch;
  int64_t count;  ///< The pixels to store of each strip.
  TileEpilogue tile_epilogue;
};
using StripLoop = void (*)(const Strip&);

/// Whole output rows of a 3x3 depthwise convolution of one image, with at most one pixel of padding on each side.
/// It has at least a vector of channels. Pitches count elements.
struct Slab {
  const float* image;
  int64_t height, width, row_pitch, pixel_pitch, channels;
  int64_t top, left;  ///< Where the first output's window starts, from -1 on.
  int64_t row_stride;
  const float* weights;  ///< [9][channels].
  float* out;
  int64_t rows, columns, out_pitch;
  TileEpilogue tile_epilogue;  ///< With no residual.
};
using SlabLoop = void (*)(const Slab&);

/// Neighbouring pooling windows of `count` pixels, each `advance` elements further into the input.
struct Windows {
  const float* const* pixels;
  int64_t count, channels, repeats, advance;
  float scale;
  float* out;
  int64_t out_pitch;
};

struct WindowLoops {
  /// For rows of `width` adjacent taps. Null if there is none; there is one for a width and stride of 1.
  StripLoop (*strip)(int64_t width, int64_t stride, int64_t group);
  SlabLoop slab[2];  ///< By the stride along a row, less one.
  /// The maximum (NaN passes through), and the sum, each times the scale.
  void (*pool_max)(const Windows&);
  void (*pool_sum)(const Windows&);
};

/// Winograd's F(4x4, 3x3) turns a 6x6 patch and the taps into 36 points, whose products give 4x4 outputs.
/// Channel and column counts are whole vectors.
struct WinogradLoops {
  static constexpr int64_t kSide = 6, kOutputs = 4, kPoints = kSide * kSide;

  /// Sums of squares: of a whole patch, and of the least of its four middle pixels. For integers they are zero.
  struct Energies {
    float patch = 0, middle = 0;
  };
  /// Transforms `channels` channels from `first` on of the patch's `pixels`. Point p goes to `out + p * point_pitch`.
  Energies (*input)(const float* const* pixels, int64_t first, int64_t channels, float* out, int64_t point_pitch);
  /// Makes one `row` of points from `groups` groups of weights, each [tap][`count`].
  void (*weights)(const float* taps, int64_t groups, int64_t count, int64_t row, float* out, int64_t point_pitch);

  struct Outputs {
    float* data;
    int64_t pitch;  ///< From one pixel to the next.
    int64_t image_width, rows, width, columns;
    TileEpilogue tile_epilogue;
  };
  /// Stores `rows` by `width` pixels from the products' points.
  void (*output)(const float* points, int64_t point_pitch, const Outputs& outputs);
};

struct QuantizationLoops;

struct Simd {
  std::string_view name;
  const ElementwiseLoops& elementwise;
  const TileLoops& tiles;
  const WindowLoops& windows;
  const WinogradLoops& winograd;
  const QuantizationLoops& quantization;
  DotLoops dots;

  int64_t lanes() const { return tiles.lanes; }
};

/// Those that this machine can run, best first.
std::span<const Simd> supported_simd();

}  // namespace camshaft::core::cpu
