#include "backends/cpu/parts/gemm.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace camshaft::core::cpu {
namespace {

constexpr int kPlainLanes = 8;

/// The tile for FP64 and integers. Its fixed inner loop is one that compilers vectorise.
template <class T>
void plain_tile(const Tile& tile, int64_t first, int64_t end) {
  for (int64_t r = first; r < end; ++r) {
    T sums[kPlainLanes] = {};
    const T* b = static_cast<const T*>(tile.b);
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const T* a = static_cast<const T*>(tile.a[tap * tile.tap_pitch + r]) + tile.a_offset;
      for (int64_t k = 0; k < tile.k_size; ++k, b += kPlainLanes) {
#pragma GCC unroll 8
        for (int j = 0; j < kPlainLanes; ++j) sums[j] += a[k] * b[j];
      }
    }
    T* c = static_cast<T*>(tile.c) + r * tile.c_pitch;
    for (int64_t j = 0; j < tile.columns; ++j) c[j] = tile.accumulate ? c[j] + sums[j] : sums[j];
  }
}

template <class T>
constexpr TileLoops kPlainLoops = {
    kPlainLanes,
    {{plain_tile<T>}, {plain_tile<T>}, {plain_tile<T>}, {plain_tile<T>}, {plain_tile<T>}, {plain_tile<T>}}};

const TileLoops& loops_for(const Simd& simd, DType type) {
  if (carrier(type) == DType::f32) return simd.tiles;
  if (type == DType::f64) return kPlainLoops<double>;
  return carrier(type) == DType::i32 ? kPlainLoops<uint32_t> : kPlainLoops<uint64_t>;
}

TileEpilogue shifted(TileEpilogue tile_epilogue, int64_t column) {
  if (tile_epilogue.bias != nullptr) tile_epilogue.bias += column;
  if (tile_epilogue.residual != nullptr) tile_epilogue.residual += column;
  return tile_epilogue;
}

/// A cache block of K: some whole taps, or part of one.
struct KBlock {
  int64_t tap = 0, taps = 0, step = 0, steps = 0;
};

/// Cuts K, which is `taps` times `k_size`, into even blocks of about `most`.
class KBlocks {
 public:
  KBlocks(int64_t taps, int64_t k_size, int64_t most) : taps_(taps), k_size_(k_size), taps_each_(taps), each_(k_size) {
    if (k_size > most) {
      taps_each_ = 1;
      each_ = round_up(ceil_div(k_size, ceil_div(k_size, most)), 16);
    } else if (taps * k_size > most) {
      taps_each_ = ceil_div(taps, ceil_div(taps, most / k_size));
    }
  }

  KBlock first() const { return at(0, 0); }
  /// After the last, a block with no taps.
  KBlock after(const KBlock& block) const {
    return block.step + each_ < k_size_ ? at(block.tap, block.step + each_) : at(block.tap + block.taps, 0);
  }

 private:
  KBlock at(int64_t tap, int64_t step) const {
    return {tap, std::min(taps_each_, taps_ - tap), step, std::min(each_, k_size_ - step)};
  }

  int64_t taps_, k_size_, taps_each_, each_;
};

/// Keeps a very long FP32 sum accurate, by moving it to FP64 every few blocks of K.
class LongSums {
 public:
  static constexpr int64_t kBlocksEach = 64;

  LongSums(const GemmArgs& args, int64_t columns) : args_(args), columns_(columns) {}

  /// Comes before each block of K but the first.
  void before_block(bool is_last) {
    const bool is_due = ++blocks_ % kBlocksEach == 0;
    if (!is_due && (!is_last || totals_.empty())) return;
    totals_.resize(args_.rows * columns_);
    for (int64_t r = 0; r < args_.rows; ++r) {
      float* sums = static_cast<float*>(args_.c) + r * args_.c_pitch;
      double* totals = &totals_[r * columns_];
      for (int64_t i = 0; i < columns_; ++i) {
        totals[i] += sums[i];
        sums[i] = is_last ? static_cast<float>(totals[i]) : 0;
      }
    }
  }

 private:
  const GemmArgs& args_;
  int64_t columns_, blocks_ = 0;
  std::vector<double> totals_;
};

}  // namespace

void Panels::pack(const Mapper::Bound& source, int64_t first_row, int64_t index, void* packed,
                  int64_t element_width) const {
  const Panel panel = (*this)[index];
  std::byte* start = static_cast<std::byte*>(packed) + panel.offset * element_width;
  if (panel.padded != panel.columns) std::memset(start, 0, k_size * panel.padded * element_width);
  source.run({first_row, k_size, panel.column, panel.columns}, {start, panel.padded});
}

int usual_vectors(const Simd& simd) { return simd.tiles.tile[kMaxTileRows - 1][3] != nullptr ? 4 : 2; }

Gemm::Gemm(const Simd& simd, DType type, int vectors, int64_t k_block)
    : Gemm(loops_for(simd, type), width_of(carrier(type)), carrier(type) == DType::f32 ? vectors : 1, k_block) {}

Gemm::Gemm(const TileLoops& loops, int64_t width, int vectors, int64_t k_block)
    : loops_(&loops), width_(width), lanes_(loops.lanes), vectors_(vectors), k_block_(k_block) {
  for (const auto& row : loops.tile) {
    for (int v = 0; v < kMaxTileVectors; ++v) tile_rows_[v] += row[v] != nullptr ? 1 : 0;
  }
}

Gemm::Gemm(const Simd& simd, DType type) : Gemm(simd, type, usual_vectors(simd), 512) {}

Sweep Gemm::sweep(int64_t rows, int64_t vectors) const {
  const int64_t count = tiles(rows, vectors), height = ceil_div(rows, count);
  return {loops_->tile[height - 1][vectors - 1], height > 1 ? loops_->tile[height - 2][vectors - 1] : nullptr,
          (rows - (height - 1) * count) * height, rows, count};
}

void Gemm::multiply(const GemmArgs& args, const Panels& panels) const {
  if (args.first_panel == args.end_panel || args.rows == 0) return;
  const KBlocks blocks(args.taps, args.k_size, k_block_);
  const auto weights = [&](const Panels::Panel& panel, const KBlock& block) {
    const int64_t step = args.first_step + block.tap * args.k_size + block.step;
    return static_cast<const std::byte*>(args.b) + (panel.offset + step * panel.padded) * width_;
  };
  const Panels::Panel first = panels[args.first_panel];
  const Sweep full = sweep(args.rows, vectors_);
  const int64_t prefetch_step = std::min<int64_t>(64, ceil_div(panels.width * width_, full.tiles));
  LongSums long_sums(args, panels[args.end_panel].column - first.column);
  KBlock block = blocks.first();
  do {
    const KBlock next_block = blocks.after(block);
    const bool is_last = next_block.taps == 0;
    const bool is_first = block.tap == 0 && block.step == 0;
    if (!is_first && loops_->has_fp32_sums) long_sums.before_block(is_last);
    Panels::Panel panel = first;
    for (int64_t index = args.first_panel; index < args.end_panel; ++index) {
      // Weights mostly come from memory, so each sweep fetches those of the next one.
      const Panels::Panel next = panels[index + 1];
      const std::byte* ahead = index + 1 < args.end_panel ? weights(next, block)
                               : is_last                  ? weights(next, blocks.first())
                                                          : weights(first, next_block);
      const int64_t column = panel.column - first.column;
      Tile tile{.a = args.a + block.tap * args.rows,
                .taps = block.taps,
                .tap_pitch = args.rows,
                .a_offset = panel.group * args.k_size + block.step,
                .k_size = block.steps,
                .b = weights(panel, block),
                .c = static_cast<std::byte*>(args.c) + column * width_,
                .c_pitch = args.c_pitch,
                .columns = panel.columns,
                .accumulate = args.accumulate || !is_first,
                .is_cold = args.is_cold,
                .tile_epilogue = is_last ? shifted(args.tile_epilogue, column) : TileEpilogue{},
                .prefetch = ahead,
                .prefetch_step = prefetch_step};
      if (panel.padded == panels.width) {
        full(tile);
      } else {
        sweep(args.rows, panel.padded / lanes_)(tile);
      }
      panel = next;
    }
    block = next_block;
  } while (block.taps > 0);
}

double Gemm::effort(int64_t rows, const Panels& panels) const {
  if (rows == 0 || panels.count() == 0) return 0;
  const auto panel_effort = [&](int64_t padded) {
    const auto vectors = static_cast<double>(padded) / static_cast<double>(lanes_);
    const auto count = static_cast<double>(tiles(rows, padded / lanes_));
    const double height = static_cast<double>(rows) / count;
    // A step is bound by its multiplications, its loads, or the latency of one sum.
    const double step = std::max({height * vectors, height + vectors + 1, 8.0});
    const double overhead = 30 + 3 * height * vectors;
    const auto blocks = static_cast<double>(ceil_div(std::max<int64_t>(panels.k_size, 1), k_block_));
    return count * static_cast<double>(lanes_) * (step * static_cast<double>(panels.k_size) + overhead * blocks);
  };
  const int64_t last = panels.per_group() - 1;
  return static_cast<double>(panels.groups) *
         (static_cast<double>(last) * panel_effort(panels.width) + panel_effort(panels[last].padded));
}

Split choose_split(const Machine& machine, int64_t batches, int64_t rows, int64_t row_bytes, const Panels& panels,
                   const TileLoops* loops) {
  constexpr double kTaskMicroseconds = 0.3, kForkMicroseconds = 1.5;
  const int64_t count = panels.count(), threads = machine.threads;
  const double panel_size = static_cast<double>(panels.elements()) / static_cast<double>(count);
  const double flops = machine.flops() * (loops != nullptr ? loops->speed : 1);
  const int64_t grain = loops != nullptr ? loops->row_grain : 1;
  // Each block of panels gathers its rows again. Those that need more room take more passes.
  if (loops != nullptr) row_bytes += 2 * loops->gathered_copies * panels.k_size * int64_t{sizeof(float)};
  const auto time_of = [&](Split split) {
    const auto height = static_cast<double>(round_up(ceil_div(rows, split.row_blocks), grain));
    const double weights = static_cast<double>(ceil_div(count, split.panel_blocks)) * panel_size;
    const double bytes = height * static_cast<double>(row_bytes) + weights * sizeof(float);
    const double task = 2 * std::max(height, 4.0) * weights / flops + bytes / (2 * Machine::cache_bytes());
    const int64_t tasks = batches * split.row_blocks * split.panel_blocks;
    // Threads do not run evenly, which costs a part of the last task.
    const double rounds = static_cast<double>(ceil_div(tasks, threads)) + (tasks > 1 ? 0.25 : 0);
    return rounds * (task + kTaskMicroseconds) + (tasks > 1 ? kForkMicroseconds : 0);
  };

  Split best;
  if (threads == 1) return best;
  double least = time_of(best);
  for (int64_t tasks = threads; tasks <= 16 * threads; tasks *= 2) {
    const int64_t each = ceil_div(tasks, batches);
    for (int64_t across = 1; across < 2 * each; across *= 2) {
      const int64_t panel_blocks = std::min({across, each, count});
      const Split split{std::min(ceil_div(each, panel_blocks), rows), panel_blocks};
      if (const double time = time_of(split); time < least) {
        least = time;
        best = split;
      }
    }
  }
  return best;
}

}  // namespace camshaft::core::cpu
