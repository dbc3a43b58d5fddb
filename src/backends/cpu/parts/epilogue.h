// The epilogue of an op whose result is rows of channels. A leading bias, residual and clamp are done in the kernel's
// registers, and the rest by the interpreter while the block is still in the cache.
#pragma once

#include <optional>

#include "backends/cpu/parts/requantizer.h"

namespace camshaft::core::cpu {

/// `problem` with an epilogue whose `acc` is FP32, for kernels that compute small integers exactly as floats.
Problem with_real_sums(Problem problem);

class Epilogue {
 public:
  /// Without `in_registers`, kernels get an empty `TileEpilogue`.
  Epilogue(const Simd& simd, const Problem& problem, bool in_registers);

  /// Whether kernels write their sums straight to the output, and so need no scratch memory.
  bool is_direct() const { return pitch_.has_value(); }
  bool adds_residual() const { return residual_.has_value(); }
  bool interprets() const { return requantizer_ || rest_; }

  /// Where a kernel puts a region's sums, and what it does to them first.
  struct Target : Matrix {
    TileEpilogue tile_epilogue;
  };

  class Bound {
   public:
    Bound(const Epilogue& epilogue, const Launch& launch);

    /// `scratch` has room for the region, unless the epilogue is direct.
    Target target(const Region& region, void* scratch) const;
    /// Does what is left once the kernel has filled `target`.
    void complete(const Region& region, const Target& target) const {
      if (requantizer_) requantizer_->run(region, target);
      if (rest_) rest_->run(region, target);
    }

   private:
    Target origin_;
    int64_t width_;
    std::optional<Requantizer::Bound> requantizer_;
    std::optional<Mapper::Bound> rest_;
  };

 private:
  struct Addend {
    size_t input;
    Dim offset, pitch;
  };

  Expr take_leading_steps(const Problem& problem);

  std::optional<Addend> bias_, residual_;
  TileEpilogue clamp_;
  std::optional<Requantizer> requantizer_;
  std::optional<Mapper> rest_;
  std::optional<Dim> pitch_;
  Dim offset_;
  int64_t width_;
};

}  // namespace camshaft::core::cpu
