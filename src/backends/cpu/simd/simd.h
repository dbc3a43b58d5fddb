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

/// One elementwise instruction over a block. `out` may be one of `in`.
struct LoopArguments {
  Block out, in[3];
  int64_t rows, columns;
  DType from, to;   ///< For conversions.
  float low, high;  ///< For `affine`.
};
using Loop = void (*)(const LoopArguments&);

struct ElementwiseLoops {
  /// Null where the opcode has no vector loop for the carrier `type`. Bools are int32 zeros and ones.
  Loop (*for_opcode)(Opcode opcode, DType type);
  /// clamp(a * b + c, low, high), rounding as the separate instructions do.
  Loop affine;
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
struct Finish {
  const float* bias = nullptr;      ///< One for each column.
  const float* residual = nullptr;  ///< Laid out like the result.
  int64_t residual_pitch = 0;
  bool clamps_below = false, clamps_above = false;
  float low = 0, high = 0;
};

/// Some rows by one panel of columns of a matrix product. Pitches and offsets count elements.
/// Row r sums, over taps t and steps k, `a[t * tap_pitch + r][a_offset + k]` times the next row of `b`.
struct Tile {
  const void* const* a;
  int64_t taps, tap_pitch, a_offset, depth;
  const void* b;  ///< Rows of whole vectors, with no gaps.
  void* c;
  int64_t c_pitch;
  int64_t columns;
  bool accumulate;  ///< Adds to what `c` holds.
  bool is_cold;     ///< Whether `c` and the residual are worth fetching ahead.
  Finish finish;
  /// Memory to fetch ahead, `prefetch_step` bytes for each row of `b` and each pass over it. The loop advances it.
  mutable const std::byte* prefetch;
  int64_t prefetch_step;
};
/// Computes the rows in [first, end), which are a multiple of those that it holds in registers.
using TileLoop = void (*)(const Tile&, int64_t first, int64_t end);

constexpr int kMaxTileRows = 6, kMaxTileVectors = 4;

struct TileLoops {
  int lanes;
  /// By rows - 1 and vectors - 1. Null where the registers do not suffice.
  TileLoop tile[kMaxTileRows][kMaxTileVectors];
};

/// Tiles with int32 sums, whose `Finish` adds int32 and never clamps. Each is null where the processor lacks it.
struct IntegerLoops {
  const TileLoops* pairs = nullptr;  ///< Each element is two int16.
  /// Each element is four bytes: unsigned in `a`, signed in `b`.
  const TileLoops* quads = nullptr;
  /// The same, for signed bytes in `a`, to which it adds 128.
  const TileLoops* raised_quads = nullptr;
};

/// The output pixels that a depthwise strip computes at once.
constexpr int64_t kStripPixels = 7;

/// Neighbouring output pixels of a depthwise convolution, all channels. There is at least a vector of those.
struct Strip {
  /// For each row of taps, its input pixels from left to right: (kStripPixels - 1) * stride + width of them.
  const float* const* pixels;
  const float* const* weights;  ///< For each row of taps, [width][channels].
  int64_t tap_rows, channels;
  /// It does `repeats` strips in a row, each `advance` elements further into the input.
  int64_t repeats, advance;
  float* out;
  int64_t out_pitch;
  int64_t count;  ///< The pixels to store of each strip.
  Finish finish;
};
using StripLoop = void (*)(const Strip&);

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
  StripLoop (*strip)(int64_t width, int64_t stride);
  /// The maximum (NaN passes through), and the sum, each times the scale.
  void (*pool_max)(const Windows&), (*pool_sum)(const Windows&);
};

/// Winograd's F(4x4, 3x3) turns a 6x6 patch and the taps into 36 points, whose products give 4x4 outputs.
/// Channel and column counts are whole vectors.
struct WinogradLoops {
  static constexpr int64_t kSide = 6, kOutputs = 4, kPoints = kSide * kSide;

  /// Transforms `channels` channels from `first` on of the patch's `pixels`. Point p goes to `out + p * point_pitch`.
  void (*input)(const float* const* pixels, int64_t first, int64_t channels, float* out, int64_t point_pitch);
  /// Makes one `row` of points from `groups` groups of weights, each [tap][`count`].
  void (*weights)(const float* taps, int64_t groups, int64_t count, int64_t row, float* out, int64_t point_pitch);

  struct Outputs {
    float* data;
    int64_t pitch;  ///< From one pixel to the next.
    int64_t image_width, rows, width, columns;
    Finish finish;
  };
  /// Stores `rows` by `width` pixels from the products' points.
  void (*output)(const float* points, int64_t point_pitch, const Outputs& outputs);
};

struct Simd {
  std::string_view name;
  const ElementwiseLoops& elementwise;
  const TileLoops& tiles;
  const WindowLoops& windows;
  const WinogradLoops& winograd;
  IntegerLoops integers;

  int64_t lanes() const { return tiles.lanes; }
};

/// Those that this machine can run, best first.
std::span<const Simd> supported_simd();

}  // namespace camshaft::core::cpu
