#pragma once

#include <cstddef>

#include "base/chips.h"
#include "camshaft/tensor.h"

namespace camshaft::core::cuda {

/// $CAMSHAFT_CUDA_PORTABLE lets one GPU test and time the kernels of others. "1" turns Hopper's own kernels off, and
/// a name such as "sm_75" holds a newer GPU to that chip's instructions, shared memory and tactics.
bool is_portable_forced();

/// The facts about one GPU on which tactics depend.
struct Target {
  /// A well-known GPU of that capability. A real one then overrides what its driver reports.
  explicit Target(int capability);

  /// Whether `mma.sync` multiplies operands of that type. FP32 stands for TF32.
  bool has_mma(DType element) const;
  bool has_async_copies() const { return chip.has(Chip::kAmpereMma); }
  bool has_wgmma() const { return chip.has(Chip::kWgmma) && !is_portable_forced(); }
  bool has_dependent_launch() const { return chip.has(Chip::kDependentLaunch); }
  /// How many blocks a multiprocessor should hold at once. Zero if one does not fit.
  int resident_blocks(int threads, int registers, int shared_bytes) const;

  /// That of the GPU itself, for which code is compiled even if `chip` is an older one.
  int real_capability;
  Chip chip;
  int multiprocessors;
  int shared_per_block;  ///< The most bytes that a kernel may ask for.
  int shared_per_multiprocessor;
  size_t l2_bytes;
  /// Rough peaks, for cost models.
  double bytes_per_microsecond, fp32_flops_per_microsecond;
};

}  // namespace camshaft::core::cuda
