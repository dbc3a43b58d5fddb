// What the kernels that hold a row in registers share (norm/rows.cuh).
#pragma once

#include "backends/cuda/family.h"
#include "backends/cuda/norm/regrouped_reduction.h"

namespace camshaft::core::cuda {

/// How the threads share the rows of a `Reduction`, whose last axis is the row.
struct RowKnobs {
  /// More would leave few blocks on a multiprocessor.
  static constexpr int kMaxItems = 8, kMaxRowThreads = 512;

  int row_threads, items, loads_early;
  /// It lets the next kernel start before it has itself waited, so that one gets ready under the kernel before.
  int launches_ahead = 0;

  int threads() const { return std::max(row_threads, 128); }
};

/// What a kernel does with each row.
struct RowWork {
  /// The neighbouring elements in a piece.
  int width = 1;
  int least_row_threads = 1;
  /// For each element.
  double instructions = 12;
};

/// The best few. A row that is too long for `kMaxItems` gets one tactic, which spills.
std::vector<Tactic> row_tactics(const Problem& problem, const Reduction& rows, const RowWork& work, Symbols symbols,
                                const Target& target);

/// The launch of `function`, from the skeleton of that name, with what rows.cuh needs. `head` makes the rows.
KernelSpec row_spec(const std::string& function, const Problem& whole, const Problem& head, const Reduction& rows,
                    int width, const Tactic& tactic);

}  // namespace camshaft::core::cuda
