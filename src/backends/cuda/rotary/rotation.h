// `ops::Rotary` as a kernel's argument, for its own kernel and for attention's. See rotary/rotation.cuh.
#pragma once

#include "backends/cuda/operands/tensors.h"
#include "ops/rotary.h"

namespace camshaft::core::cuda {

struct Rotation {
  /// The columns in each of a thread's two pieces of a row. Zero if a warp cannot take a row that way.
  static int piece_columns(const ops::Rotary& op, int64_t columns);
  /// Nothing unless the layer is a rotary embedding that kernels take. `operands` are the layer's.
  static std::optional<Rotation> of(const Problem& layer, std::span<const Bound> operands);

  int64_t columns() const { return inputs[0].shape[3].value(); }
  int width() const { return piece_columns(op, columns()); }
  /// The threads that share a row.
  int row_threads() const;
  Record record() const;

  ops::Rotary op;
  /// In the order of `op`.
  std::vector<Bound> inputs;
};

}  // namespace camshaft::core::cuda
