#pragma once

#include "backends/cuda/codegen/step.h"

namespace camshaft::core::cuda {

struct Sort {
  Dim rows, length;
  /// How many of each row's first entries are wanted.
  Dim kept;
  /// Adds the member that gives the key at (row, position), and returns its type, which `header` defines.
  std::function<std::string(Step&)> keys;
  std::string_view header = "generic/sort.cuh";

  /// How much of the workspace's start it uses.
  Dim workspace_bytes() const;
  /// Adds steps that leave each row's entries in order, as dense `SortEntry`s at the start of the workspace.
  void add_steps(const Problem& problem, StepList& program) const;
};

}  // namespace camshaft::core::cuda
