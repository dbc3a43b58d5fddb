// All the steps of a recurrent layer in one kernel, which keeps the recurrent weights in registers.
//
// A team of kSlices blocks takes kColumns sequences in one direction, and each block has every gate of kUnits units. In
// each step a block multiplies its rows of the weights by the team's whole hidden state, with K shared out among its
// warps, adds their sums up in shared memory, runs the cell's maths, and publishes its units' new state.
//
// A team of one block publishes in shared memory. A larger one uses the workspace, which has a place for each step and
// is first filled with a word that no state has. So the data is its own signal, and a step costs one trip through L2.
// Blocks then wait for each other, so they are launched cooperatively: the GPU runs all of them at once or none.
//
// recurrent/recurrent.cpp defines the constants, `Parameters`, `next_cell` and `next_hidden`.
#pragma once
#include "recurrent/products.cuh"

/// A thread's cells, each of which is one unit of one sequence. They all have the same unit.
constexpr int kCells = tiles_of(kUnits * kColumns, kThreads);
/// The words of a hidden state, padded to whole slices. Rows in shared memory are further apart, to spread over banks.
constexpr int kStateWords = kSlices * kUnits * sizeof(Element) / 4;
constexpr int kSharedStateWords = tiles_of(kStateWords, 32) * 32 + 16;
constexpr int kSumPitch = kRowWarps * kWarpTiles * 16 + 4;
constexpr u32 kUnwritten = ~0u;

struct Shared {
  f32 sums[kSplitWarps][kColumns][kSumPitch];
  u32 state[kSlices == 1 ? kColumns : 1][kSlices == 1 ? kSharedStateWords : 4];
};

DEVICE bool is_written(const Quad& piece) {
  return max(max(piece.at[0], piece.at[1]), max(piece.at[2], piece.at[3])) != kUnwritten;
}

/// One team's sequences in one direction, as one of its blocks sees them.
class Walk {
 public:
  DEVICE Walk(const Parameters& p, Shared& shared, int task)
      : p_(p), shared_(shared), direction_(task % kDirections), first_(task / kDirections * kColumns) {}

  DEVICE void run() {
    constexpr int kHeld = kHeldTurns > 0 ? kHeldTurns : 1;
    Quad held[kHeld][kWarpTiles][2];
    UNROLL
    for (int turn = 0; turn < kHeldTurns; ++turn) load_weights(held[turn], turn);
    start_cells();
    ROLLED for (int trip = 0; trip < p_.steps; ++trip) {
      Element projected[kCells][kGates];
      load_projected(projected, trip);
      if (kSlices == 1) __syncthreads();
      Sums sums;
      if constexpr (kHeldTurns > 0) multiply<kHeld>(sums, held, trip, 0);
      ROLLED for (int turn = kHeldTurns; turn < kTurns; ++turn) {
        Quad streamed[1][kWarpTiles][2];
        load_weights(streamed[0], turn);
        multiply<1>(sums, streamed, trip, turn);
      }
      // No thread is still reading the last step's sums after this.
      if (kSlices > 1) __syncthreads();
      sums.store(&shared_.sums[split_warp()][0][row_warp() * kWarpTiles * 16], kSumPitch);
      __syncthreads();
      advance_cells(projected, trip);
    }
    finish_cells();
  }

 private:
  static DEVICE int split_warp() { return threadIdx.x / 32 % kSplitWarps; }
  static DEVICE int row_warp() { return threadIdx.x / 32 / kSplitWarps; }
  static DEVICE int first_unit() { return blockIdx.x % kSlices * kUnits; }
  /// Which 16 bytes of K this lane has in a turn.
  static DEVICE int piece_of(int turn) { return (turn * kSplitWarps + split_warp()) * 4 + threadIdx.x % 4; }

  static DEVICE int unit() { return first_unit() + threadIdx.x % kUnits; }
  static DEVICE int column_of(int cell) { return (cell * kThreads + threadIdx.x) / kUnits; }
  /// Whether any lane of this warp has that cell.
  static DEVICE bool warp_has(int cell) { return cell * kThreads + threadIdx.x / 32 * 32 < kUnits * kColumns; }
  DEVICE bool has_sequence(int column) const { return column < kColumns && first_ + column < p_.batch; }
  DEVICE bool is_real(int cell) const { return has_sequence(column_of(cell)) && unit() < kWidth; }
  DEVICE int step_of(int trip) const { return kReverse || direction_ == 1 ? p_.steps - 1 - trip : trip; }
  DEVICE At state_at(int cell) const { return {0, direction_, first_ + column_of(cell), unit()}; }

  /// The hidden state of one sequence before trip `trip`.
  DEVICE u32* state(int trip, int column) const {
    if constexpr (kSlices == 1) return shared_.state[column];
    return p_.exchange + ((i64(trip) * kDirections + direction_) * p_.batch + first_ + column) * kStateWords;
  }

  /// A block's rows go through the gates of one unit, and then those of the next.
  DEVICE void load_weights(Quad (&weights)[kWarpTiles][2], int turn) const {
    const int k = piece_of(turn) * kPieceSize;
    UNROLL
    for (int i = 0; i < 2 * kWarpTiles; ++i) {
      const int row = row_warp() * kWarpTiles * 16 + i * 8 + threadIdx.x % 32 / 4, owner = first_unit() + row / kGates;
      const At at = {0, direction_, row % kGates * kWidth + owner, k};
      const bool has_row = row < kUnits * kGates && owner < kWidth;
      Vec<Element, kPieceSize> piece = {};
      if constexpr (kWidth % kPieceSize == 0) {
        if (has_row && k < kWidth) piece = load<kPieceSize>(p_.weights, at);
      } else {
        UNROLL
        for (int j = 0; j < kPieceSize; ++j) {
          if (has_row && k + j < kWidth) piece.at[j] = *element(p_.weights, {0, at.i1, at.i2, k + j});
        }
      }
      weights[i / 2][i % 2] = as<Quad>(piece);
    }
  }

  /// Waits for this lane's pieces of the hidden state in `kCount` turns, and adds their products to `sums`.
  template <int kCount>
  DEVICE void multiply(Sums& sums, const Quad (&weights)[kCount][kWarpTiles][2], int trip, int first_turn) const {
    constexpr u32 kMostPolls = 1u << 28;
    Quad pieces[kCount][kColumnTiles] = {};
    ROLLED for (u32 polls = 0;; ++polls) {
      UNROLL
      for (int i = 0; i < kCount * kColumnTiles; ++i) {
        const int word = piece_of(first_turn + i / kColumnTiles) * 4;
        const int column = i % kColumnTiles * 8 + threadIdx.x % 32 / 4;
        if (word >= kStateWords || !has_sequence(column)) continue;
        const Quad* const from = reinterpret_cast<const Quad*>(state(trip, column) + word);
        pieces[i / kColumnTiles][i % kColumnTiles] = kSlices == 1 ? *from : load_from_l2(from);
      }
      bool are_written = true;
      UNROLL
      for (int i = 0; i < kCount * kColumnTiles; ++i)
        are_written &= is_written(pieces[i / kColumnTiles][i % kColumnTiles]);
      if (kSlices == 1 || __all_sync(~0u, are_written)) break;
      if (polls == kMostPolls) asm volatile("trap;");
    }
    UNROLL
    for (int turn = 0; turn < kCount; ++turn) sums.add(weights[turn], pieces[turn]);
  }

  static DEVICE Quad load_from_l2(const Quad* from) {
    Quad piece;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(piece.at[0]), "=r"(piece.at[1]), "=r"(piece.at[2]), "=r"(piece.at[3])
                 : "l"(from)
                 : "memory");
    return piece;
  }

  /// Every lane of a warp calls it. Units that only pad the width publish zeros.
  DEVICE void publish(int trip, int cell) const {
    u32 word = as<u32>(hidden_[cell]);
    if constexpr (sizeof(Element) == 2)
      word = narrow_pair<Element>(hidden_[cell], __shfl_down_sync(~0u, hidden_[cell], 1));
    if (!has_sequence(column_of(cell)) || threadIdx.x * sizeof(Element) % 4 != 0) return;
    u32* const to = state(trip, column_of(cell)) + unit() * sizeof(Element) / 4;
    if constexpr (kSlices == 1) {
      *to = word;
    } else {
      // All ones would be NaN, and so is the word below it.
      asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(min(word, kUnwritten - 1)) : "memory");
    }
  }

  DEVICE void start_cells() {
    UNROLL
    for (int row = 0; row < kParameters; ++row)
      parameters_[row] = widen(*element(p_.parameters, {0, direction_, row, min(unit(), kWidth - 1)}));
    UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      hidden_[cell] = is_real(cell) ? widen(*element(p_.hidden, state_at(cell))) : 0.f;
      cell_[cell] = kHasCell && is_real(cell) ? widen(*element(p_.cell, state_at(cell))) : 0.f;
      lengths_[cell] = is_real(cell) ? p_.length(first_ + column_of(cell)) : 0;
      if (p_.steps > 0 && warp_has(cell)) publish(0, cell);
    }
  }

  /// The loads arrive while the warp waits for the hidden state.
  DEVICE void load_projected(Element (&projected)[kCells][kGates], int trip) const {
    constexpr int kTripsAhead = 4;
    UNROLL
    for (int i = 0; i < kCells * kGates; ++i) {
      const int cell = i / kGates, gate = i % kGates;
      projected[cell][gate] = {};
      if (!is_real(cell)) continue;
      At at = {step_of(trip), first_ + column_of(cell), direction_, gate * kWidth + unit()};
      projected[cell][gate] = *element(p_.projected, at);
      at.i0 = step_of(min(trip + kTripsAhead, p_.steps - 1));
      if (threadIdx.x % 8 == 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(element(p_.projected, at)));
    }
  }

  DEVICE void advance_cells(const Element (&projected)[kCells][kGates], int trip) {
    constexpr int kHiddenOperand = 2 * kGates, kCellOperand = kHiddenOperand + 1;
    const int step = step_of(trip);
    UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      if (!warp_has(cell)) break;
      f32 operands[kCellOperand + 1 + kParameters];
      add_up(operands + kGates, min(column_of(cell), kColumns - 1));
      UNROLL
      for (int gate = 0; gate < kGates; ++gate) operands[gate] = widen(projected[cell][gate]);
      UNROLL
      for (int row = 0; row < kParameters; ++row) operands[kCellOperand + 1 + row] = parameters_[row];
      operands[kHiddenOperand] = hidden_[cell];
      operands[kCellOperand] = cell_[cell];
      operands[kCellOperand] = next_cell(operands);
      const f32 next = next_hidden(operands);
      const bool is_live = step < lengths_[cell];
      hidden_[cell] = is_live ? next : hidden_[cell];
      cell_[cell] = is_live ? operands[kCellOperand] : cell_[cell];
      if (trip + 1 < p_.steps) publish(trip + 1, cell);
      if (is_real(cell))
        *element(p_.all, {step, first_ + column_of(cell), direction_, unit()}) = narrow<Element>(is_live ? next : 0.f);
    }
  }

  /// The warps' sums for each gate of this thread's unit.
  DEVICE void add_up(f32* gates, int column) const {
    constexpr int kRun = kGates % 4 == 0 ? 4 : 1;
    UNROLL
    for (int gate = 0; gate < kGates; gate += kRun) {
      f32 total[kRun];
      sum_parts<kSplitWarps>(total, &shared_.sums[0][column][threadIdx.x % kUnits * kGates + gate],
                             kColumns * kSumPitch);
      UNROLL
      for (int i = 0; i < kRun; ++i) gates[gate + i] = total[i];
    }
  }

  DEVICE void finish_cells() const {
    UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      if (!is_real(cell)) continue;
      *element(p_.last_hidden, state_at(cell)) = narrow<Element>(hidden_[cell]);
      if (kHasCell) *element(p_.last_cell, state_at(cell)) = narrow<Parameters::last_cell_type::Type>(cell_[cell]);
    }
  }

  const Parameters& p_;
  Shared& shared_;
  const int direction_, first_;
  f32 hidden_[kCells], cell_[kCells], parameters_[kParameters > 0 ? kParameters : 1];
  int lengths_[kCells];
};

extern "C" __global__ void __launch_bounds__(kThreads) clear_exchange(const Parameters p) {
  begin_kernel();
  const i64 pieces = i64(p.steps) * kDirections * p.batch * (kStateWords / 4);
  for (i64 i = i64(blockIdx.x) * kThreads + threadIdx.x; i < pieces; i += i64(gridDim.x) * kThreads)
    reinterpret_cast<uint4*>(p.exchange)[i] = {kUnwritten, kUnwritten, kUnwritten, kUnwritten};
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) recurrent(const Parameters p) {
  extern __shared__ __align__(16) char shared[];
  // The next kernel is not launched early: its blocks would sit beside these for the whole sequence.
  wait_for_producers();
  const int tasks = tiles_of(p.batch, kColumns) * kDirections;
  ROLLED for (int task = blockIdx.x / kSlices; task < tasks; task += gridDim.x / kSlices)
      Walk(p, *reinterpret_cast<Shared*>(shared), task)
          .run();
}
