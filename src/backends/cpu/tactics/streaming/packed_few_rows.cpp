// With few rows of activations, threads take runs of the weights' rows and stream them.
#include <cstring>

#include "backends/cpu/tactics/streaming/packed_matmul.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// A block of weights stays in the first-level cache while each row of activations passes over it.
constexpr int64_t kBlockBytes = 8 << 10;
constexpr int64_t kMostTaskColumns = 4096, kLeastTaskBytes = 24 << 10;
/// Whole cache lines of results, so that no two threads write to one.
constexpr int64_t kColumnGrain = 16;

class FewRows {
 public:
  FewRows(const PackedMatMul& setup, const Launch& launch, bool rounds, BumpAllocator& workspace)
      : setup_(setup),
        packing_(setup.packing),
        launch_(launch),
        rounds_(rounds),
        loops_(streaming_loops(setup.machine.simd)
                   .packed_rows[packing_.bits / 8][!rounds            ? 0
                                                   : setup.has_vnni() ? 2
                                                                      : 1]),
        operands_(setup, launch, workspace),
        rows_(setup.rows.eval(launch.symbols)),
        lanes_(setup.machine.simd.lanes()),
        chunks_(std::ssize(setup.first_groups)),
        padded_(chunks_ * packing_.chunk_size(lanes_)),
        block_(round_up(kBlockBytes / (packing_.row_bytes() + 1) + 1, kRowsAtOnce)),
        x_(workspace.take<float>(padded_)),
        rounded_{workspace.take<int16_t>(padded_), workspace.take<float>(padded_ / packing_.unit + 1)},
        prepared_(workspace.take<float>(rows_ * prepared_size())) {
    const int threads = setup.machine.threads;
    const int64_t tasks =
        std::clamp<int64_t>(setup.columns * packing_.row_bytes() / kLeastTaskBytes, 1, threads > 1 ? 4 * threads : 1);
    task_columns_ = std::min(round_up(ceil_div(setup.columns, tasks), kColumnGrain), kMostTaskColumns);
    slots_ = Slots(workspace, threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  bool execute() const {
    operands_.fill();
    if (!prepare()) return false;
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    parallel_for(setup_.machine.threads, ceil_div(setup_.columns, task_columns_), [&](int64_t task, int slot) {
      BumpAllocator allocator(slots_[slot]);
      const Scratch scratch = cut_scratch(allocator);
      const int64_t first = task * task_columns_;
      const Region region{0, rows_, first, std::min(task_columns_, setup_.columns - first)};
      const Epilogue::Target target = epilogue.target(region, scratch.sums);
      for (int64_t done = 0; done < region.columns; done += block_) {
        multiply(first + done, std::min(block_, region.columns - done),
                 {static_cast<float*>(target.data) + done, target.pitch}, scratch);
      }
      epilogue.complete(region, target);
    });
    return true;
  }

 private:
  struct Scratch {
    float *scales, *zero_points, *sums, *last_sums;
    uint8_t* last_weights;
  };

  int64_t prepared_size() const { return chunks_ * kPreparedVectors * lanes_; }

  Scratch cut_scratch(BumpAllocator& memory) const {
    const int64_t groups = block_ * packing_.groups() + kMaxLanes;
    return {memory.take<float>(groups), memory.take<float>(groups), memory.take<float>(rows_ * task_columns_),
            memory.take<float>(block_), memory.take<uint8_t>(block_ * packing_.row_bytes() + 4 * kMaxLanes)};
  }

  bool prepare() const {
    const int64_t depth = packing_.depth;
    std::fill(x_ + depth, x_ + padded_, 0.0F);
    std::fill(rounded_.steps + depth, rounded_.steps + padded_, 0);
    std::fill(rounded_.scales + depth / packing_.unit, rounded_.scales + padded_ / packing_.unit + 1, 0.0F);
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(operands_.x(row), depth, x_);
      loops_.prepare(packing_, x_, rounded_, prepared_ + row * prepared_size());
      if (rounds_ && std::isnan(setup_.machine.simd.elementwise.sum(rounded_.scales, depth / packing_.unit)))
        return false;
    }
    return true;
  }

  void multiply(int64_t first, int64_t count, Matrix out, const Scratch& scratch) const {
    const int64_t row_bytes = packing_.row_bytes();
    PackedRows rows{.weights = operands_.weights(first),
                    .scales = scratch.scales,
                    .zero_points = scratch.zero_points,
                    .first_groups = setup_.first_groups.data(),
                    .lane_groups = setup_.lane_groups.data(),
                    .row_bytes = row_bytes,
                    .groups = packing_.groups(),
                    .chunks = chunks_,
                    .count = round_up(count, kRowsAtOnce)};
    operands_.widen(2, first, count, scratch.scales);
    if (setup_.has_zero_points()) operands_.widen(3, first, count, scratch.zero_points);
    // The loop must not read past the end of the weights.
    const int64_t reach = (first + rows.count - 1) * row_bytes + chunks_ * 4 * lanes_;
    if (reach > setup_.columns * row_bytes) {
      std::memcpy(scratch.last_weights, rows.weights, count * row_bytes);
      rows.weights = scratch.last_weights;
    }
    for (int64_t row = 0; row < rows_; ++row) {
      float* results = static_cast<float*>(out.data) + row * out.pitch;
      rows.prepared = prepared_ + row * prepared_size();
      rows.out = rows.count == count ? results : scratch.last_sums;
      loops_.multiply[setup_.has_zero_points() ? 1 : 0](rows);
      if (rows.count != count) std::copy_n(scratch.last_sums, count, results);
    }
  }

  const PackedMatMul& setup_;
  const Packing& packing_;
  const Launch& launch_;
  bool rounds_;
  const PackedRowLoops& loops_;
  PackedMatMul::Bound operands_;
  int64_t rows_, lanes_, chunks_, padded_, block_, task_columns_ = 0;
  float* x_;
  Rounded rounded_;
  float* prepared_;
  Slots slots_;
};

}  // namespace

bool multiply_few_rows(const PackedRun& run, BumpAllocator& workspace) {
  const FewRows product(run.setup, run.launch, run.rounds, workspace);
  return run.runs && product.execute();
}

}  // namespace camshaft::core::cpu
