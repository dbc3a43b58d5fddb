// An image whose windows are the rows of a matrix, for `Patches` in factors.cuh.
#pragma once

#include "backends/cuda/generic/general.h"
#include "backends/cuda/operands/window.h"

namespace camshaft::core::cuda {

struct Patches {
  /// [image, spatial axes..., channel].
  Bound image;
  Window window;
  /// By spatial axis, outermost first. They may be dynamic.
  Shape taps;
  /// The channels of one group.
  Dim channels;
  bool is_transposed = false;

  /// The widest aligned, contiguous vector of the image's channels, up to `most`.
  int widest_vector(int most) const;
  /// Extends `range` to the positions of taps in the padding.
  void include_in(IndexRange& range) const;
  /// The caller adds `prologue` if `has_prologue`.
  Record record(int width, bool has_prologue = false) const;
};

}  // namespace camshaft::core::cuda
