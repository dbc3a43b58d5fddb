// The one table of NVIDIA's GPU generations.
#pragma once

#include <string>

namespace camshaft::core {

struct Chip {
  enum Feature : unsigned {
    kFastFp16 = 1,
    kFastInt8 = 2,
    kFp16TensorCores = 4,
    kInt8TensorCores = 8,
    /// BF16, TF32, `cp.async` and the shapes of `mma.sync` that came with them.
    kAmpereMma = 16,
    kFp8 = 32,
    /// A kernel may start before the one ahead of it has ended.
    kDependentLaunch = 64,
    /// Clusters of thread blocks that are worth using.
    kClusters = 128,
    kWgmma = 256,
    kDla = 512,
    /// `ldmatrix`, and `mma.sync` for FP16 and INT8.
    kTuringMma = 1024,
    /// The tensor cores reach their peak only through `tcgen05` instructions, which no kernel of ours has.
    kTcgen = 2048,
  };

  int capability;  ///< 90 for sm_90.
  unsigned features;
  /// Multiply-adds in one multiprocessor each cycle. Where cards of one capability differ, it is the best of them.
  int fp32_rate, fp16_rate;
  /// A multiprocessor's cycles for one `mma.sync`, as the cost model counts them.
  double mma_cycles;
  /// The most KiB of shared memory that a block may ask for, and that a multiprocessor has.
  int shared_per_block, shared_per_multiprocessor;
  // Of a well-known card, for cost models.
  int multiprocessors, l2_mebibytes;
  double terabytes_per_second, fp32_teraflops;

  bool has(Feature feature) const { return (features & feature) != 0; }
  /// As NVRTC takes it.
  std::string architecture() const;
};

/// A capability that the table lacks gets the row of the one before it.
Chip chip_with(int capability);

}  // namespace camshaft::core
