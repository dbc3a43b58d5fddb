// One thread's indirect GEMM, blocked for the caches. A is a list of pointers to rows, and B is packed in panels.
#pragma once

#include "backends/cpu/expr/mapper.h"
#include "backends/cpu/family.h"

namespace camshaft::core::cpu {

/// The B operand, cut into panels of columns. Each is stored as [K][its columns, padded to whole vectors]. The columns
/// come in groups, which no panel straddles.
struct Panels {
  int64_t groups = 1, group_columns = 0, k_size = 0;
  int64_t width = 1, lanes = 1;

  struct Panel {
    int64_t group, column, columns, padded, offset;
  };

  int64_t per_group() const { return ceil_div(group_columns, width); }
  int64_t count() const { return groups * per_group(); }
  int64_t elements() const { return groups * round_up(group_columns, lanes) * k_size; }
  /// At `count()`, the column and offset are the ends.
  Panel operator[](int64_t index) const {
    const int64_t group = groups == 1 && index * width < group_columns ? 0 : index / per_group();
    const int64_t within = (group == 0 ? index : index - group * per_group()) * width;
    const int64_t columns = std::min(width, group_columns - within), pad = lanes - 1;
    return {group, group * group_columns + within, columns, (columns + pad) & ~pad,
            (group * ((group_columns + pad) & ~pad) + within) * k_size};
  }

  /// Packs one panel from the rows of `source` that start at `first_row`.
  void pack(const Mapper::Bound& source, int64_t first_row, int64_t index, void* packed, int64_t element_width) const;
};

/// One call of `Gemm::multiply`: some rows of A times some panels of B. Pitches count elements.
struct GemmArgs {
  /// For tap t and row r, `a[t * rows + r]` points at `k_size` elements for each group.
  const void* const* a = nullptr;
  int64_t rows = 0, taps = 1, k_size = 0;
  const void* b = nullptr;
  int64_t first_panel = 0, end_panel = 0;
  int64_t first_step = 0;  ///< The row of the panels at which the first tap starts.
  /// These start at the first panel's first column.
  void* c = nullptr;
  int64_t c_pitch = 0;
  TileEpilogue tile_epilogue = {};
  bool accumulate = false;
  /// Whether `c` may be far from the cache, as scratch memory is not.
  bool is_cold = true;
};

/// The microkernel calls that cover some rows: tall tiles, then ones a row shorter, since a very short tile is slow.
struct Sweep {
  TileLoop tall, shorter;
  int64_t split, rows, tiles;

  void operator()(const Tile& tile) const {
    tall(tile, 0, split);
    if (split < rows) shorter(tile, split, rows);
  }
};

class Gemm {
 public:
  /// For elements of the carrier of `type`, in panels of `vectors` vectors, with K in blocks of `k_block`.
  Gemm(const Simd& simd, DType type, int vectors, int64_t k_block);
  /// With given loops, for elements of `width` bytes.
  Gemm(const TileLoops& loops, int64_t width, int vectors, int64_t k_block);
  /// With the blocking that suits most shapes.
  Gemm(const Simd& simd, DType type);

  int64_t element_width() const { return width_; }
  const TileLoops& loops() const { return *loops_; }
  /// Rows are best taken in multiples of this.
  int64_t tile_rows() const { return std::max(tile_rows_[vectors_ - 1], loops_->row_grain); }
  Panels panels(int64_t groups, int64_t group_columns, int64_t k_size) const {
    return {groups, group_columns, k_size, vectors_ * lanes_, lanes_};
  }

  /// The order of each sum depends on `k_block` alone, so results do not depend on how threads share the work.
  void multiply(const GemmArgs& args, const Panels& panels) const;
  /// For `rows` rows of a panel `vectors` wide.
  Sweep sweep(int64_t rows, int64_t vectors) const;
  /// The estimated time, in units of one scalar multiply-add at the peak rate.
  double effort(int64_t rows, const Panels& panels) const;

 private:
  int64_t tiles(int64_t rows, int64_t vectors) const { return ceil_div(rows, tile_rows_[vectors - 1]); }

  const TileLoops* loops_;
  int64_t width_, lanes_, vectors_, k_block_;
  std::array<int32_t, kMaxTileVectors> tile_rows_ = {};  // By vectors - 1.
};

/// The default number of vectors in a panel.
int usual_vectors(const Simd& simd);

/// How threads share a GEMM: each batch is cut into blocks of rows by blocks of panels.
struct Split {
  int64_t row_blocks = 1, panel_blocks = 1;
};
/// `row_bytes` is what one row brings into the cache.
Split choose_split(const Machine& machine, int64_t batches, int64_t rows, int64_t row_bytes, const Panels& panels,
                   const TileLoops* loops = nullptr);

/// The start of part `index` when `count` things are cut into `parts`, at multiples of `grain` where parts are long.
inline int64_t part_start(int64_t count, int64_t parts, int64_t index, int64_t grain = 1) {
  if (count < 4 * grain * parts) grain = 1;
  return std::min(count, ceil_div(count, grain) * index / parts * grain);
}

}  // namespace camshaft::core::cpu
