// Elementwise kernels.
#pragma once
#include "codegen/strided.cuh"

/// One group of axes. The epilogue's `acc` is the position.
template <class Out, int kThreads, int kRounds>
struct Pointwise {
  Out out;
  i64 count;

  DEVICE void run() const {
    constexpr int kWidth = Out::width, kStep = kThreads * kWidth;
    const Index first = Index(blockIdx.x) * (kStep * kRounds) + Index(threadIdx.x) * kWidth;
    // All loads come before any store, which the compiler would not let them pass.
    typename Out::Elements results[kRounds];
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const Index position = min(first + round * kStep, Index(count) - kWidth);
      Vec<Index, kWidth> positions;
      UNROLL
      for (int e = 0; e < kWidth; ++e) positions.at[e] = position + e;
      results[round] = out.finish({position}, positions);
    }
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (first + round * kStep < Index(count)) out.output.store({first + round * kStep}, results[round]);
    }
  }
};

/// Turns tiles round in shared memory: `In` is read along rows and `Out` written along columns. `acc` is the input.
template <class In, class Out, int kThreads, int kRows, int kColumns>
struct Transposing {
  In in;
  Out out;
  i64 rows, columns;
  Divisor column_tiles;

  DEVICE void run() const {
    using T = typename In::Element;
    constexpr int kPadding = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
    __shared__ __align__(16) T tile[kColumns][kRows + kPadding];
    Index block = blockIdx.x;
    const Index first_column = column_tiles.split(block) * kColumns, first_row = block * kRows;

    constexpr int kReads = kRows / In::width, kWrites = kColumns / Out::width;
    UNROLL
    for (int round = 0; round < kReads * kColumns / kThreads; ++round) {
      const int slot = round * kThreads + threadIdx.x, row = slot % kReads * In::width, column = slot / kReads;
      const auto loaded =
          in.load({min(first_row + row, Index(rows) - In::width), min(first_column + column, Index(columns) - 1)});
      UNROLL
      for (int e = 0; e < In::width; ++e) tile[column][row + e] = loaded.at[e];
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < kWrites * kRows; slot += kThreads) {
      const int column = slot % kWrites * Out::width, row = slot / kWrites;
      if (first_row + row >= Index(rows) || first_column + column >= Index(columns)) continue;
      Vec<Wide<T>, Out::width> acc;
      UNROLL
      for (int e = 0; e < Out::width; ++e) acc.at[e] = widen(tile[column + e][row]);
      out.store({first_row + row, first_column + column}, acc);
    }
  }
};

/// Writes numbers from the host to positions `first` and on. One thread runs it.
template <class Out, int kCount>
struct Literals {
  Out out;
  i64 first, values[kCount];

  DEVICE void run() const {
    UNROLL
    for (int i = 0; i < kCount; ++i) out.store({Index(first) + i}, Vec<i64, 1>{values[i]});
  }
};
