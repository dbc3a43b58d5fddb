// A few rows by constant weights, whose K is contiguous. few_rows.cpp defines the constants and `Parameters`.
//
// Each warp streams chunks of weights through a ring of its own, so the main loop has no barrier. It fills the ring
// while the previous kernel is still running. The block then makes its rows, with any norm, in a panel in shared
// memory.
//
//   kRows          the rows of a block. More rows take more blocks
//   kProjections   2 for a gate: two sets of weights, whose sums meet in the epilogue
//   kColumnWarps   the warps side by side, with 16 columns each
//   kDepthWarps    the warps that take turns at the same columns' chunks
//   kSplit         the blocks of a cluster, which share out K, and then each finish some of the columns
//   kPasses        the parts in which a block takes its share of K, where one panel would be too large
//   kRounds        the sets of columns that each of the kClusters clusters takes in turn
#pragma once
#include "few_rows/panel.cuh"

constexpr int kDepthBytes = kDepth / kWordSteps * 4, kChunks = tiles_of(kDepthBytes, 128);
constexpr int kTiles = tiles_of(kColumns, 16), kSets = tiles_of(kTiles, kColumnWarps);
constexpr int kPassSteps = tiles_of(kPanelChunks, kDepthWarps);
/// Partial sums are [projection][part][row][column], in the block that finishes their columns.
constexpr int kOwnColumns = 16 * kColumnWarps / kSplit, kParts = kSplit * kDepthWarps;
constexpr int kSumsEach = kProjections * kParts * kRows * kSumsPitch;

extern __shared__ __align__(128) char shared_memory[];

/// What a warp works on.
struct Share {
  int cluster, projection, column_warp, depth_warp;

  DEVICE int set(int round) const { return round * kClusters + cluster; }
  DEVICE int tile(int round) const { return set(round) * kColumnWarps + column_warp; }
  DEVICE int place_in_panel(int step) const { return step * kDepthWarps + depth_warp; }
  DEVICE int chunk(int pass, int step) const {
    return (Blocks::rank() * kPasses + pass) * kPanelChunks + place_in_panel(step);
  }
  DEVICE bool has(int round, int pass, int step) const {
    return tile(round) < kTiles && (kPanelChunks % kDepthWarps == 0 || place_in_panel(step) < kPanelChunks) &&
           (kSplit * kPasses * kPanelChunks == kChunks || chunk(pass, step) < kChunks);
  }
};

template <class Weights>
class Ring {
 public:
  DEVICE Ring(const Weights& weights, const Share& share, char* stages)
      : weights_(weights), share_(share), stages_(stages) {
    ROLLED for (int stage = 0; stage < kStages; ++stage) refill();
  }

  /// Gives the oldest stage, once it has arrived.
  DEVICE const char* await() const {
    await_copies<kStages - 1>();
    __syncwarp();
    return stages_ + stage_ * kStageBytes;
  }

  /// Starts loading the next chunk into the oldest stage.
  DEVICE void refill() {
    const int round = loaded_ / (kPasses * kPassSteps), pass = loaded_ / kPassSteps % kPasses,
              step = loaded_ % kPassSteps;
    __syncwarp();
    if (share_.has(round, pass, step)) start_copies(share_.tile(round), share_.chunk(pass, step));
    commit_copies();
    ++loaded_;
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
  }

 private:
  DEVICE void start_copies(int tile, int chunk) const {
    const u32 lane = threadIdx.x % 32, byte = chunk * 128 + lane % 8 * 16;
    const bool is_inside = kDepthBytes % 128 == 0 || byte < kDepthBytes;
    const u32 to = shared_address(stages_) + stage_ * kStageBytes, offset = piece_offset(lane / 8, lane % 8);
    const int first = tile * 16 + lane / 8;
    const char* const from = weights_.data + i64(first) * Weights::pitch + (is_inside ? byte : 0);
    // Each copy's addresses are a constant away from the first's, which spares instructions.
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int further = kColumns % 16 == 0 ? 4 * i : min(4 * i, kColumns - 1 - first);
      copy_async(to + (offset ^ i % 2 * 64) + i * 512, from + i64(further) * Weights::pitch, is_inside);
    }
    if constexpr (kRecordBytes > 0) {
      const char* const record = weights_.table + (i64(tile) * kChunks + chunk) * kRecordBytes;
      share_out<kRecordBytes / 16, 32>(lane, [&](u32 i) { copy_async(to + kChunkBytes + 16 * i, record + 16 * i); });
    }
  }

  const Weights weights_;
  const Share share_;
  char* const stages_;
  u32 loaded_ = 0, stage_ = 0;
};

/// A thread's share of the results of one round.
template <class Arguments>
class Results {
  static constexpr int kCount = kRows * kOwnColumns, kItems = tiles_of(kCount, kThreads);

  template <class Members, bool kIsGated = (kProjections > 1)>
  struct GateValues {};
  template <class Members>
  struct GateValues<Members, true> : Members::gate_type::template Values<1> {};

 public:
  /// It loads the epilogue's operands, which then arrive during the main loop.
  DEVICE Results(const Arguments& p, int first_row, int set)
      : p_(p), first_row_(first_row), first_column_(set * 16 * kColumnWarps + Blocks::rank() * kOwnColumns) {
    for_each([&](int item, int, At at) {
      p.epilogue.load_early(operands_[item], at);
      p.epilogue.load_late(operands_[item], at);
      if constexpr (kProjections > 1) {
        p.gate.load_early(gate_operands_[item], at);
        p.gate.load_late(gate_operands_[item], at);
      }
    });
  }

  DEVICE void store(const f32* partials) {
    for_each([&](int item, int place, At at) {
      f32 sums[kProjections][1];
      UNROLL
      for (int i = 0; i < kProjections; ++i)
        sum_parts<kParts>(sums[i], partials + i * kSumsEach / kProjections + place, kRows * kSumsPitch);
      if constexpr (kReadsGate)
        p_.epilogue.give(operands_[item], 0, p_.gate.apply(sums[0][0], gate_operands_[item], 0));
      store_result(p_.epilogue, operands_[item], p_.out, at, sums[kProjections - 1]);
    });
  }

 private:
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      const int index = item * kThreads + threadIdx.x, row = index / kOwnColumns, column = index % kOwnColumns;
      const At at = {0, 0, first_row_ + row, first_column_ + column};
      if (index < kCount && at.i2 < p_.rows && at.i3 < kColumns) visit(item, row * kSumsPitch + column, at);
    }
  }

  const Arguments& p_;
  const int first_row_, first_column_;
  typename Arguments::epilogue_type::template Values<1> operands_[kItems] = {};
  GateValues<Arguments> gate_operands_[kItems] = {};
};

extern "C" __global__ void CLUSTER_SIZE __launch_bounds__(kThreads, kResidentBlocks)
    few_rows(const __grid_constant__ Parameters p) {
  char* const panel_data = shared_memory + kWarps * kStages * kStageBytes;
  f32* const all_partials = (f32*)(panel_data + kRows * kPanelPitch);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  u32 cluster = Blocks::index();
  const int first_row = take_index(cluster, p.row_groups) * kRows;
  const Share share = {int(cluster), warp / (kColumnWarps * kDepthWarps), warp / kDepthWarps % kColumnWarps,
                       warp % kDepthWarps};

  Blocks::announce();
  launch_dependents();  // Before the wait, so that as many later kernels as fit can fill their rings.
  if (blockIdx.x >= p.busy_blocks) return wait_for_producers();  // It only holds a place.
  Panel panel(p, panel_data, first_row, cluster == 0);
  Ring ring(p.weights[share.projection], share, shared_memory + warp * kStages * kStageBytes);
  Blocks::await_all();
  wait_for_producers();

  ROLLED for (int round = 0; round < kRounds && share.set(round) < kSets; ++round) {
    Results results(p, first_row, share.set(round));
    Sums<kUsesMma> sums;
    ROLLED for (int pass = 0; pass < kPasses; ++pass) {
      if (kPasses > 1 || round == 0) {
        if (pass > 0) __syncthreads();
        panel.fill(pass);
        __syncthreads();
      }
      ROLLED for (int step = 0; step < kPassSteps; ++step) {
        const Chunk chunk(ring.await());
        ring.refill();
        if (share.has(round, pass, step))
          sums.add(chunk, panel_data + share.place_in_panel(step) * kChunkDepth * sizeof(T));
      }
    }
    // Two buffers take turns, so one barrier a round is enough.
    f32* const partials = all_partials + round % 2 * kSumsEach;
    const int part = (share.projection * kSplit + Blocks::rank()) * kDepthWarps + share.depth_warp;
    sums.for_each([&](int row, int within, f32 sum) {
      const int column = share.column_warp * 16 + within;
      Blocks::in_block(partials, column / kOwnColumns)[(part * kRows + row) * kSumsPitch + column % kOwnColumns] = sum;
    });
    Blocks::sync();
    results.store(partials);
  }
}
