// With many rows of activations, each thread expands a panel of the weights at a time, and sweeps the rows over it.
#include "backends/cpu/tactics/streaming/packed_matmul.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// A block of rows stays in the second-level cache, and a panel in the first.
constexpr int64_t kMostRows = 258, kTileRows = 6, kPanelBytes = 40 << 10, kMostTaskColumns = 128;
/// Each part of K but the last is a multiple of this, and so of every unit.
constexpr int64_t kDepthGrain = 128;

class ManyRows {
 public:
  ManyRows(const PackedMatMul& setup, const Launch& launch, bool rounds, BumpAllocator& workspace)
      : setup_(setup),
        packing_(setup.packing),
        launch_(launch),
        rounds_(rounds),
        simd_(setup.machine.simd),
        operands_(setup, launch, workspace),
        rows_(setup.rows.eval(launch.symbols)),
        width_(kPanelVectors * simd_.lanes()),
        steps_pitch_(round_up(packing_.depth, 64) + 32),
        scales_pitch_(packing_.depth / packing_.unit),
        rounded_{workspace.take<int16_t>(rounds ? rows_ * steps_pitch_ : 0),
                 workspace.take<float>(rounds ? rows_ * scales_pitch_ : 0)} {
    const int64_t most_depth = kPanelBytes / (width_ * (rounds ? 2 : 4));
    depth_ = round_up(ceil_div(packing_.depth, ceil_div(packing_.depth, most_depth)), kDepthGrain);
    row_block_ = round_up(ceil_div(rows_, ceil_div(rows_, kMostRows)), kTileRows);
    const int64_t share = setup.columns * ceil_div(rows_, row_block_) / (4 * setup.machine.threads);
    task_columns_ = std::clamp(share / width_ * width_, width_, kMostTaskColumns);
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  bool execute() const {
    operands_.fill();
    if (rounds_ && !round_rows()) return false;
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int64_t across = ceil_div(setup_.columns, task_columns_);
    parallel_for(setup_.machine.threads, ceil_div(rows_, row_block_) * across, [&](int64_t task, int slot) {
      BumpAllocator allocator(slots_[slot]);
      const Scratch scratch = cut_scratch(allocator);
      const int64_t row = task / across * row_block_;
      const int64_t column = task % across * task_columns_;
      const Region region{row, std::min(row_block_, rows_ - row), column,
                          std::min(task_columns_, setup_.columns - column)};
      const Epilogue::Target target = epilogue.target(region, scratch.sums);
      for (int64_t done = 0; done < region.columns; done += width_) {
        const Region part{row, region.rows, column + done, std::min(width_, region.columns - done)};
        multiply(part, {static_cast<float*>(target.data) + done, target.pitch}, scratch);
      }
      epilogue.complete(region, target);
    });
    return true;
  }

 private:
  struct Scratch {
    float *by_column, *scales, *zero_points, *words, *expanded, *sums;
    const void** rows;
  };

  Scratch cut_scratch(BumpAllocator& memory) const {
    const int64_t groups = width_ * packing_.groups();
    return {memory.take<float>(groups),
            memory.take<float>(groups),
            memory.take<float>(groups),
            memory.take<float>(width_ * depth_ / 4),
            memory.take<float>(width_ * depth_),
            memory.take<float>(setup_.epilogue.is_direct() ? 0 : row_block_ * task_columns_),
            memory.take<const void*>(row_block_)};
  }

  Rounded rounded_row(int64_t row) const {
    return {rounded_.steps + row * steps_pitch_, rounded_.scales + row * scales_pitch_};
  }

  bool round_rows() const {
    const int64_t each = ceil_div(8192, packing_.depth);
    parallel_for(setup_.machine.threads, ceil_div(rows_, each), [&](int64_t task, int /*slot*/) {
      for (int64_t row = task * each; row < std::min(rows_, (task + 1) * each); ++row)
        streaming_loops(simd_).packed_tiles.round(packing_, operands_.x(row), rounded_row(row));
    });
    return !std::isnan(simd_.elementwise.sum(rounded_.scales, rows_ * scales_pitch_));
  }

  /// The scales or zero points of a panel, by group.
  const float* by_group(size_t factor, const Region& part, float* target, const Scratch& scratch) const {
    const int64_t groups = packing_.groups();
    operands_.widen(factor, part.column, part.columns, scratch.by_column);
    std::fill(scratch.by_column + part.columns * groups, scratch.by_column + width_ * groups, 0.0F);
    simd_.elementwise.transpose(scratch.by_column, groups, target, width_, width_, groups);
    return target;
  }

  void multiply(const Region& part, Matrix out, const Scratch& scratch) const {
    PackedPanel panel{reinterpret_cast<const int32_t*>(scratch.words), by_group(2, part, scratch.scales, scratch)};
    if (setup_.has_zero_points()) panel.zero_points = by_group(3, part, scratch.zero_points, scratch);
    const auto* weights = reinterpret_cast<const float*>(operands_.weights(part.column));
    const int64_t per_word = 32 / packing_.bits;
    for (; panel.first < packing_.depth; panel.first += depth_) {
      panel.depth = std::min(depth_, packing_.depth - panel.first);
      simd_.elementwise.transpose(weights + panel.first / per_word, packing_.depth / per_word, scratch.words, width_,
                                  part.columns, panel.depth / per_word);
      if (rounds_) {
        multiply_integers(panel, part, out, scratch);
      } else {
        multiply_floats(panel, part, out, scratch);
      }
    }
  }

  void multiply_integers(const PackedPanel& panel, const Region& part, Matrix out, const Scratch& scratch) const {
    const PackedTileLoops& loops = streaming_loops(simd_).packed_tiles;
    auto* pairs = reinterpret_cast<int32_t*>(scratch.expanded);
    loops.expand_pairs(packing_, panel, pairs);
    const PackedTile tile{rounded_row(part.row),         steps_pitch_, scales_pitch_, pairs,
                          static_cast<float*>(out.data), part.rows,    part.columns,  out.pitch};
    loops.multiply[setup_.has_vnni() ? 1 : 0](packing_, panel, tile);
  }

  void multiply_floats(const PackedPanel& panel, const Region& part, Matrix out, const Scratch& scratch) const {
    streaming_loops(simd_).packed_tiles.expand_floats(packing_, panel, scratch.expanded);
    for (int64_t r = 0; r < part.rows; ++r) scratch.rows[r] = operands_.x(part.row + r);
    const Gemm gemm(simd_, DType::f32, kPanelVectors, depth_);
    gemm.sweep(part.rows, kPanelVectors)({.a = scratch.rows,
                                          .taps = 1,
                                          .a_offset = panel.first,
                                          .k_size = panel.depth,
                                          .b = scratch.expanded,
                                          .c = out.data,
                                          .c_pitch = out.pitch,
                                          .columns = part.columns,
                                          .accumulate = panel.first > 0});
  }

  const PackedMatMul& setup_;
  const Packing& packing_;
  const Launch& launch_;
  bool rounds_;
  const Simd& simd_;
  PackedMatMul::Bound operands_;
  int64_t rows_, width_, steps_pitch_, scales_pitch_;
  Rounded rounded_;
  int64_t depth_ = 0, row_block_ = 0, task_columns_ = 0;
  Slots slots_;
};

}  // namespace

bool multiply_many_rows(const PackedRun& run, BumpAllocator& workspace) {
  const ManyRows product(run.setup, run.launch, run.rounds, workspace);
  return run.runs && product.execute();
}

}  // namespace camshaft::core::cpu
