#pragma once

#include <cstddef>

namespace camshaft::core::cuda {

/// $CAMSHAFT_CUDA_PORTABLE=1 makes a Hopper GPU use the tensor-core kernels of the others, to test and time them.
bool is_portable_forced();

/// The facts about a GPU on which tactics depend. They are known without the GPU.
struct Target {
  int capability = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  int shared_per_block = 0;  ///< The most bytes that a kernel may ask for.
  int shared_per_multiprocessor = 0;
  size_t l2_bytes = 0;
  /// Rough peaks, for cost models.
  double bytes_per_microsecond = 0, fp32_flops_per_microsecond = 0;

  bool has_dependent_launch() const { return capability >= 90; }
  bool has_wgmma() const { return capability == 90 && !is_portable_forced(); }
};

/// A well-known GPU of that capability.
Target typical_target(int capability);

}  // namespace camshaft::core::cuda
