// A stable sort of each row by 64-bit keys, on which TopK and Scatter stand.
#pragma once

#include "backends/cuda/generic/general.h"

namespace camshaft::core::cuda {

struct Sort {
  Dim rows, length;
  /// How many of each row's first entries are wanted.
  Dim kept;
  /// It has a method `u64 key(At)` of (row, position), which may call what generic/sort/keys.cuh has.
  Record keys;

  /// The kernels that leave each row's entries in order, as dense `SortEntry`s at the start of the workspace.
  KernelSpecs specs(const Problem& problem) const;
};

/// Adds the member `sorted`, which points at those entries.
void add_sorted(KernelSpec& spec);

}  // namespace camshaft::core::cuda
