// A planned product, with its constants packed and ready to launch.
#pragma once

#include "backends/cuda/gemm/sm90/config.h"

namespace camshaft::core::cuda::wgmma {

/// What a launch has to do with those before and after it.
struct Surroundings {
  ByteRange next_weights;
  /// It starts with its last rows.
  bool is_reversed = false;
  NormArgs norm = {};
};

class ProductKernel : public WeightedKernel {
 public:
  void launch(const Launch& launch) const final;
  virtual void launch_amid(const Launch& launch, const Surroundings& around) const = 0;
};

/// The request's code is that of `sources_of(config)`.
std::unique_ptr<ProductKernel> make_kernel(GemmConfig config, const KernelRequest& request, const Device& device);

}  // namespace camshaft::core::cuda::wgmma
