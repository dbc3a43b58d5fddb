// GEMMs and implicit-GEMM convolutions on the warp-wide tensor-core instructions (`mma.sync`).
//
// Both are out[row][column] = sum over K of a[row][K] b[column][K], once for each batch and group.
// A row is a position on the output's first three axes, and a convolution's K runs over taps and then channels.
// A block of kRowWarps x kColumnWarps x kSplitKWarps warps computes one tile, from a ring of kStages steps of K.
// gemm/sm80/gemm.cpp defines the constants and `Parameters`.
#pragma once
#include "primitives/split_fp32.cuh"
#include "primitives/warp_mma.cuh"

using Acc = Choose<is_float<A>, f32, i32>;

constexpr int kThreads = 32 * kRowWarps * kColumnWarps * kSplitKWarps;
constexpr int kWarpRows = kRows / kRowWarps, kWarpColumns = kColumns / kColumnWarps;
constexpr int kPieceSize = 16 / sizeof(A), kPieces = kStepBytes / 16, kStepK = kPieces * kPieceSize;
/// With kNMajor, `b` is stored as [K][column], in padded rows.
constexpr int kNMajorPitch = kColumns * 2 + 16;
constexpr int kStageBytes = kRows * kStepBytes + (kNMajor ? kStepK * kNMajorPitch : kColumns * kStepBytes);
/// Rows that the block copies at a time. A thread keeps its piece.
constexpr int kPassRows = kThreads / kPieces;

constexpr int kPasses = tiles_of(kRows, kPassRows);
/// A thread's copies for one step. A left operand that is gathered needs none.
using LeftCopies = PendingCopies<(kLeftBytes < 4 ? 16 : kLeftBytes), (kLeftBytes < 4 ? 1 : kPasses * 16 / kLeftBytes)>;
using RightCopies = PendingCopies<16, tiles_of(kColumns* kPieces, kThreads)>;

using Sums = Acc[kWarpRows / 16][kWarpColumns / 8][4];

/// Pieces are permuted within each row, so that one piece of eight rows covers all banks.
DEVICE u32 swizzled(u32 row, u32 piece) {
  return row * kStepBytes + (piece ^ (kPieces >= 8 ? row % 8 : row / 2 % 4)) * 16;
}

/// Where a block works.
struct Place {
  int batch, group, row, column;

  /// The output position of one of the tile's rows. Those past the end repeat the last.
  DEVICE At locate(const Parameters& p, int tile_row) const {
    const int index = min(row + tile_row, p.batch_rows - 1);
    u32 outer = kBatched ? batch : index;
    const int i2 = kBatched || !kRowsNest ? index : take_index(outer, p.columns);
    if (!kBatched && !kRowsNest) return {0, 0, i2, 0};
    const int i1 = take_index(outer, p.rows);
    return {int(outer), i1, i2, 0};
  }
};

/// 16 bytes of elements that `find(i, at)` locates one by one, or declines with false for a zero, and `read(at)` gives.
template <class Read, class Find>
DEVICE uint4 gather(Read read, Find find) {
  Vec<decltype(read(At{})), kPieceSize> piece = {};
  UNROLL
  for (int i = 0; i < kPieceSize; ++i) {
    At at;
    if (find(i, at)) piece.at[i] = read(at);
  }
  return as<uint4>(piece);
}

template <class Arguments>
DEVICE A left_element(const Arguments& p, At at) {
  if constexpr (kPreprocesses) {
    Parameters::prologue_type::Values<1> values;
    p.prologue.load_early(values, at);
    p.prologue.load_late(values, at);
    return narrow<A>(p.prologue.apply(widen(*element(p.a, at)), values, 0));
  } else {
    return *element(p.a, at);
  }
}

class LeftLoader {
 public:
  DEVICE LeftLoader(const Parameters& p, const Place& place) : first_channel_(place.group * p.channels) {
    UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const At at = place.locate(p, pass * kPassRows + threadIdx.x / kPieces);
      corners_[pass] = {at.i0, at.i1 * kStrideRows - p.top, at.i2 * kStrideColumns - p.left, 0};
      starts_[pass] = element(p.a, corners_[pass]);
      // Or the compiler keeps indices, and makes each pointer again in every step.
      asm("" : "+l"(starts_[pass]));
    }
  }

  DEVICE void fetch(LeftCopies& copies, u32 stage, const Parameters& p, int step) const {
    const int row = threadIdx.x / kPieces, k = step * kStepK + threadIdx.x % kPieces * kPieceSize;
    UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if ((pass + 1) * kPassRows > kRows && pass * kPassRows + row >= kRows) break;
      const u32 to = stage + swizzled(row, threadIdx.x % kPieces) + pass * kPassRows * kStepBytes;
      const At corner = corners_[pass];
      const auto inside = [&](At tap) {
        return !kPadded || (u32(corner.i1 + tap.i1) < u32(p.in_rows) && u32(corner.i2 + tap.i2) < u32(p.in_columns));
      };
      if constexpr (kLeftBytes >= 4) {
        UNROLL
        for (int byte = 0; byte < 16; byte += kLeftBytes) {
          const int first = k + byte / int(sizeof(A));
          const At tap = tap_at(p, first);
          const bool valid = (p.k_size % kStepK == 0 || first < p.k_size) && inside(tap);
          copies.start((pass * 16 + byte) / kLeftBytes, to + byte, starts_[pass] + (element(p.a, tap) - p.a.data),
                       valid);
        }
      } else {
        store_shared(to, gather([&](At at) { return left_element(p, at); },
                                [&](int i, At& at) {
                                  const At tap = tap_at(p, k + i);
                                  at = {corner.i0, corner.i1 + tap.i1, corner.i2 + tap.i2, tap.i3};
                                  return k + i < p.k_size && inside(tap);
                                }));
      }
    }
  }

  /// Applies the prologue of a 1x1 convolution in place, to the pieces that this thread fetched. `await` waits for
  /// them.
  template <class Await>
  DEVICE void transform(char* stage, const Parameters& p, int step, Await await) const {
    const int row = threadIdx.x / kPieces, k = step * kStepK + threadIdx.x % kPieces * kPieceSize;
    const bool is_inside_k = p.k_size % kStepK == 0 || k < p.k_size;
    Parameters::prologue_type::Values<kPieceSize> values[kPasses];
    if (is_inside_k) p.prologue.load_early(values[0], {0, 0, 0, k});
    UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      values[pass] = values[0];
      if (is_inside_k) p.prologue.load_late(values[pass], {corners_[pass].i0, corners_[pass].i1, corners_[pass].i2, k});
    }
    await();
    UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!is_inside_k || ((pass + 1) * kPassRows > kRows && pass * kPassRows + row >= kRows)) break;
      char* const cell = stage + swizzled(row, threadIdx.x % kPieces) + pass * kPassRows * kStepBytes;
      const auto piece = load_vector<kPieceSize>((const A*)cell);
      Wide<A> results[kPieceSize];
      UNROLL
      for (int i = 0; i < kPieceSize; ++i) results[i] = p.prologue.apply(widen(piece.at[i]), values[pass], i);
      store_shared(shared_address(cell), as<uint4>(narrow_all<A>(results)));
    }
  }

 private:
  /// How far `k` lies from a window's corner.
  DEVICE At tap_at(const Parameters& p, u32 k) const {
    if (kTapRows * kTapColumns == 1) return {0, 0, 0, first_channel_ + int(k)};
    const int channel = take_index(k, p.channels), column = take_index(k, kTapColumns);
    return {0, int(k) * kDilationRows, column * kDilationColumns, first_channel_ + channel};
  }

  int first_channel_;
  At corners_[kPasses];
  const decltype(Parameters::a)::Type* starts_[kPasses];
};

/// The packed weights of a tile's first column. They are [group][step][column][kStepBytes], padded to whole tiles.
DEVICE const char* packed_weights(const Parameters& p, const Place& place, int step) {
  const int padded_columns = tiles_of(p.group_columns, kColumns) * kColumns;
  const i64 steps_before = i64(place.group) * tiles_of(p.k_size, kStepK) + step;
  return p.weights + (steps_before * padded_columns + place.column) * kStepBytes;
}

/// Unless it is packed, `b` is a tensor whose last two axes are column and K, or with kNMajor K and column.
DEVICE void fetch_right(RightCopies& copies, u32 to, const Parameters& p, const Place& place, int step) {
  int slot = 0;
  const At batch = place.locate(p, 0);
  if constexpr (kNMajor) {
    share_tile<kStepK, kColumns / 8, kThreads>(threadIdx.x, [&](int k, int piece) {
      const At at = {batch.i0, batch.i1, step * kStepK + k, place.column + piece * 8};
      copies.start(slot++, to + k * kNMajorPitch + piece * 16, element(p.b, at),
                   at.i2 < p.k_size && at.i3 < p.group_columns);
    });
    return;
  }
  const char* const packed = packed_weights(p, place, step) + threadIdx.x * 16;
  share_tile<kColumns, kPieces, kThreads>(threadIdx.x, [&](int column, int piece) {
    const int pass_offset = (column - int(threadIdx.x / kPieces)) * kStepBytes;
    const u32 cell = to + swizzled(threadIdx.x / kPieces, piece) + pass_offset;
    const At first = {batch.i0, batch.i1, place.column + column, step * kStepK + piece * kPieceSize};
    if constexpr (kPacked) {
      copies.start(slot++, cell, packed + pass_offset);
    } else if constexpr (decltype(p.b)::kWidth == kPieceSize) {
      copies.start(slot++, cell, element(p.b, first), first.i2 < p.group_columns && first.i3 < p.k_size);
    } else {
      store_shared(cell, gather([&](At at) { return *element(p.b, at); },
                                [&](int i, At& at) {
                                  at = first;
                                  at.i3 += i;
                                  return at.i2 < p.group_columns && at.i3 < p.k_size;
                                }));
    }
  });
}

/// The instruction would otherwise truncate FP32, which biases every product toward zero.
DEVICE void round_to_tf32(u32 (&fragment)[4]) {
  if constexpr (is_same<A, f32>) {
    UNROLL
    for (u32& x : fragment) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(as<f32>(x)));
  }
}

/// Adds the products of 32 bytes of K at FP32's accuracy, as primitives/split_fp32.cuh explains.
template <class Sum>
DEVICE void add_split_products(Sum (&sums)[kWarpRows / 16][kWarpColumns / 8][4], const u32 (&a)[kWarpRows / 16][4],
                               const u32 (&b)[kWarpColumns / 16][4]) {
  SplitFragment left[kWarpRows / 16], right;
  UNROLL
  for (int i = 0; i < kWarpRows / 16; ++i) left[i].set(a[i]);
  UNROLL
  for (int j = 0; j < kWarpColumns / 8; ++j) {
    if (j % 2 == 0) right.set(b[j / 2]);
    const u32 *const high = right.high + j % 2 * 2, *const low = right.low + j % 2 * 2;
    UNROLL
    for (int i = 0; i < kWarpRows / 16; ++i) {
      Sum part[4] = {};
      warp_mma<A, B>(part, left[i].low, high[0], high[1]);
      warp_mma<A, B>(part, left[i].high, low[0], low[1]);
      UNROLL
      for (Sum& sum : part) sum /= kLowPartScale;
      warp_mma<A, B>(part, left[i].high, high[0], high[1]);
      UNROLL
      for (int k = 0; k < 4; ++k) sums[i][j][k] += part[k];
    }
  }
}

/// A warp's operands for one turn, which is 32 bytes of K.
struct Fragments {
  u32 a[kWarpRows / 16][4], b[kWarpColumns / 16][4];

  DEVICE void multiply(Sums& sums) {
    if constexpr (kSplitsOperands) return add_split_products(sums, a, b);
    UNROLL
    for (auto& each : a) round_to_tf32(each);
    UNROLL
    for (auto& each : b) round_to_tf32(each);
    // In serpentine order each instruction shares an operand with the last, which saves reading its registers again.
    UNROLL
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const u32* const right = b[j / 2] + j % 2 * 2;
      UNROLL
      for (int n = 0; n < kWarpRows / 16; ++n) {
        const int i = j % 2 == 0 ? n : kWarpRows / 16 - 1 - n;
        warp_mma<A, B>(sums[i][j], a[i], right[0], right[1]);
      }
    }
  }
};

/// Which part of the tile, and of each step's K, a warp takes.
struct Warp {
  int row, column, slice;

  DEVICE Warp() {
    u32 index = __shfl_sync(~0u, threadIdx.x / 32, 0);
    row = take_index(index, kRowWarps) * kWarpRows;
    column = take_index(index, kColumnWarps) * kWarpColumns;
    slice = take_index(index, kSplitKWarps);
  }

  DEVICE Fragments load(u32 stage, int turn) const {
    const u32 lane = threadIdx.x % 32, right = stage + kRows * kStepBytes;
    const u32 piece = (turn * kSplitKWarps + slice) * 2;
    Fragments fragments;
    UNROLL
    for (int i = 0; i < kWarpRows / 16; ++i) {
      load_matrices(fragments.a[i], stage + swizzled(lane % 16, piece + lane / 16) + (row + i * 16) * kStepBytes);
    }
    UNROLL
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      if constexpr (kNMajor) {
        load_matrices_transposed(fragments.b[j],
                                 right + piece * 8 * kNMajorPitch + left_offset(kNMajorPitch) + (column + j * 16) * 2);
      } else {
        load_matrices(fragments.b[j], right + swizzled(lane % 8 + lane / 16 * 8, piece + lane / 8 % 2) +
                                          (column + j * 16) * kStepBytes);
      }
    }
    return fragments;
  }
};

/// One result of a convolution, from the channels of its own group alone. `column` counts within the tile.
DEVICE f32 convolve_own_group(const Parameters& p, const Place& place, At at, int column) {
  const int channels = p.channels / kMergedGroups;
  const int first = (place.column + column) / (p.group_columns / kMergedGroups) * channels;
  f32 sum = 0;
  ROLLED for (int tap = 0; tap < kTapRows * kTapColumns; ++tap) {
    const int y = at.i1 * kStrideRows - p.top + tap / kTapColumns * kDilationRows;
    const int x = at.i2 * kStrideColumns - p.left + tap % kTapColumns * kDilationColumns;
    if (u32(y) >= u32(p.in_rows) || u32(x) >= u32(p.in_columns)) continue;
    ROLLED for (int channel = first; channel < first + channels; ++channel) {
      const int k = tap * p.channels + channel;
      const B* const weights = (const B*)(packed_weights(p, place, k / kStepK) + column * kStepBytes);
      const f32 input = widen(*element(p.a, {at.i0, y, x, place.group * p.channels + channel}));
      sum = fmaf(input, widen(weights[k % kStepK]), sum);
    }
  }
  return sum;
}

/// Merged groups have zero weights for each other's channels, which turn a neighbour's infinity or NaN into a NaN.
DEVICE void recompute_nans(Acc (&total)[kOutputWidth], const Parameters& p, const Place& place, At at, int column) {
  bool has_nan = false;
  UNROLL
  for (const Acc sum : total) has_nan |= sum != sum;
  ROLLED for (int i = 0; has_nan && i < kOutputWidth; ++i) {
    const f32 exact = convolve_own_group(p, place, at, column + i);
    UNROLL
    for (int j = 0; j < kOutputWidth; ++j) total[j] = j == i && total[j] != total[j] ? Acc(exact) : total[j];
  }
}

/// Sums pass through shared memory as [K slice][row][column], so that the epilogue moves whole pieces. They take
/// kEpilogueRounds rounds, each for some of the row warps, where a whole tile would need more room than the ring.
DEVICE void finish(const Sums& sums, Acc* parts, const Parameters& p, const Place& place, const Warp& warp) {
  constexpr int kPitch = kColumns + 8, kRuns = kColumns / kOutputWidth, kTurnRows = kThreads / kRuns;
  constexpr int kRoundRows = kRows / kEpilogueRounds;
  constexpr int kItems = tiles_of(kRoundRows, kTurnRows), kBatch = kItems < 4 ? kItems : 4;
  const int lane = threadIdx.x % 32, column = threadIdx.x % kRuns * kOutputWidth;
  const int channel = place.group * p.group_columns + place.column + column;
  const bool has_columns = place.column + column < p.group_columns;
  Parameters::epilogue_type::Values<kOutputWidth> values[kBatch];
  if (has_columns) p.epilogue.load_early(values[0], {0, 0, 0, channel});
  UNROLL
  for (auto& each : values) each = values[0];

  const auto row_of = [&](int item) { return item * kTurnRows + int(threadIdx.x / kRuns); };
  UNROLL
  for (int first_row = 0; first_row < kRows; first_row += kRoundRows) {
    const auto find = [&](int item, At& at) {
      const int tile_row = first_row + row_of(item);
      at = place.locate(p, tile_row);
      at.i3 = channel;
      return has_columns && row_of(item) < kRoundRows && place.row + tile_row < p.batch_rows;
    };
    const auto load_batch = [&](int first) {
      At at;
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (find(first + i, at)) p.epilogue.load_late(values[i], at);
      }
    };
    load_batch(0);
    __syncthreads();
    if (kEpilogueRounds == 1 || u32(warp.row - first_row) < kRoundRows) {
      const int row = warp.slice * kRoundRows + warp.row - first_row + lane / 4;
      Acc* const mine = parts + row * kPitch + warp.column + lane % 4 * 2;
      UNROLL
      for (int i = 0; i < kWarpRows / 8; ++i) {
        UNROLL
        for (int j = 0; j < kWarpColumns / 8; ++j) {
          *(Vec<Acc, 2>*)(mine + i * 8 * kPitch + j * 8) = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
        }
      }
    }
    __syncthreads();
    ROLLED for (int first = 0; first < kItems; first += kBatch) {
      if (first > 0) load_batch(first);
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        At at;
        if (!find(first + i, at)) continue;
        Acc total[kOutputWidth];
        sum_parts<kSplitKWarps>(total, parts + row_of(first + i) * kPitch + column, kRoundRows * kPitch);
        if constexpr (kMergedGroups > 1 && is_float<A>) recompute_nans(total, p, place, at, column);
        store_result(p.epilogue, values[i], p.out, at, total);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks) mma_gemm(const Parameters p) {
  extern __shared__ __align__(128) char shared[];
  u32 index = blockIdx.x;
  Place place;
  place.column = take_index(index, tiles_of(p.group_columns, kColumns)) * kColumns;
  place.group = take_index(index, p.groups);
  place.row = take_index(index, tiles_of(p.batch_rows, kRows)) * kRows;
  place.batch = int(index);
  if (p.padding.kExists && place.row >= p.batch_rows - p.padding.skipped()) return begin_kernel();
  const int steps = tiles_of(p.k_size, kStepK);
  const u32 ring = shared_address(shared);
  const LeftLoader left(p, place);
  const Warp warp;

  const auto right_of = [&](int stage) { return ring + stage * kStageBytes + kRows * kStepBytes; };
  const auto fetch_first_right = [&](int step) {
    RightCopies copies;
    fetch_right(copies, right_of(step), p, place, step);
    copies.finish();
  };
  // Weights do not depend on the previous kernel, so they are fetched before waiting for it.
  if (kPacked) {
    for (int step = 0; step < min(kStages - 1, steps); ++step) fetch_first_right(step);
  }
  await_inputs(p);
  for (int step = 0; step < kStages - 1; ++step) {
    LeftCopies copies;
    if (step < steps) left.fetch(copies, ring + step * kStageBytes, p, step);
    if (step < steps && !kPacked) fetch_first_right(step);
    copies.finish();
    commit_copies();
  }

  Sums sums = {};
  // Products run a turn behind their loads, also from one step to the next, so there is work after each barrier.
  Fragments fragments = {};
  constexpr int kSpillSteps = 4096 / kStepK;
  SpilledSums<Acc, kWarpRows * kWarpColumns / 32> spilled;
  int stage = 0, spare = kStages - 1;
  const auto run_step = [&](int step, bool is_first) {
    if (kLongSums && step > 0 && step % kSpillSteps == 0) spilled.spill(sums[0][0], step == kSpillSteps);
    const auto await = [] { await_copies<kStages - 2>(); };
    if (kHasPrologue) {
      left.transform(shared + stage * kStageBytes, p, step, await);
    } else {
      await();
    }
    __syncthreads();
    const int ahead = step + kStages - 1;
    LeftCopies left_copies;
    RightCopies right_copies;
    UNROLL
    for (int turn = 0; turn < kStepBytes / 32 / kSplitKWarps; ++turn) {
      const Fragments next = warp.load(ring + stage * kStageBytes, turn);
      if (turn == 0) {
        if (ahead < steps) {
          left.fetch(left_copies, ring + spare * kStageBytes, p, ahead);
          fetch_right(right_copies, right_of(spare), p, place, ahead);
        }
        commit_copies();
      }
      if (turn > 0 || !is_first) fragments.multiply(sums);
      fragments = next;
    }
    // The branch keeps these stores, which wait for their loads, from being moved above the products.
    if (!kHasAsyncCopies && ahead < steps) {
      __syncwarp();
      left_copies.finish();
      right_copies.finish();
    }
    spare = stage;
    stage = stage + 1 == kStages ? 0 : stage + 1;
  };
  // The first step is peeled, since it has no earlier turn to multiply and a branch would hold the loads apart.
  if (steps > 0) run_step(0, true);
  ROLLED for (int step = 1; step < steps; ++step) run_step(step, false);
  fragments.multiply(sums);
  if (kLongSums && steps > kSpillSteps) spilled.restore(sums[0][0]);
  finish(sums, (Acc*)shared, p, place, warp);
}
