// A rotary embedding of some of a product's columns, as the last link of the product's chain. See rotated.cuh.
#pragma once

#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/rotary/rotation.h"

namespace camshaft::core::cuda::wgmma {

/// A tiling that cannot hold whole heads leaves them to a second launch, so that the chain keeps every tactic that the
/// product has for few rows.
class RotatedHeads {
 public:
  /// Nothing unless the last link rotates whole heads of the stored result of `product`, the link before it.
  static std::optional<RotatedHeads> of(const Problem& chain, const GemmDesc& product);

  bool fuses_into(const GemmConfig& config) const;
  /// What they add to the product's time.
  double microseconds(const GemmConfig& config, Symbols symbols, const Target& target) const;
  /// Those of `gemm_specs`, and then any second launch.
  KernelSpecs specs(GemmConfig config, const Placement& placement = {}) const;

 private:
  RotatedHeads(const Problem& layer, std::vector<Bound> operands, Rotation rotation)
      : layer_(&layer), operands_(std::move(operands)), rotation_(std::move(rotation)) {}

  const Problem* layer_;
  std::vector<Bound> operands_;
  Rotation rotation_;
};

}  // namespace camshaft::core::cuda::wgmma
