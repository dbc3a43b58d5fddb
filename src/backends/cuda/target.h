#pragma once

#include <cstddef>

#include "base/chips.h"

namespace camshaft::core::cuda {

/// $CAMSHAFT_CUDA_PORTABLE=1 makes a Hopper GPU use the tensor-core kernels of the others, to test and time them.
bool is_portable_forced();

/// The facts about one GPU on which tactics depend.
struct Target {
  /// A well-known GPU of that capability. A real one then overrides what its driver reports.
  explicit Target(int capability);

  bool has_mma() const { return chip.has(Chip::kAmpereMma); }
  bool has_wgmma() const { return chip.has(Chip::kWgmma) && !is_portable_forced(); }
  bool has_dependent_launch() const { return chip.has(Chip::kDependentLaunch); }
  /// How many blocks a multiprocessor should hold at once. Zero if one does not fit.
  int resident_blocks(int threads, int registers, int shared_bytes) const;

  Chip chip;
  int multiprocessors;
  int shared_per_block;  ///< The most bytes that a kernel may ask for.
  int shared_per_multiprocessor;
  size_t l2_bytes;
  /// Rough peaks, for cost models.
  double bytes_per_microsecond, fp32_flops_per_microsecond;
};

}  // namespace camshaft::core::cuda
