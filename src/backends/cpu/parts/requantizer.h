#pragma once

#include <optional>

#include "backends/cpu/expr/mapper.h"
#include "backends/cpu/simd/quantization.h"

namespace camshaft::core::cpu {

/// Does the first steps of an 8-bit product's epilogue, and often all of them, as one `Requantization`.
class Requantizer {
 public:
  /// `epilogue` stands in for the problem's. Nothing unless it starts by scaling int32 sums, or soon rounds or gates
  /// FP32 ones.
  static std::optional<Requantizer> of(const Simd& simd, const Problem& problem, const Expr& epilogue);

  /// What is left of the epilogue, on an FP32 `acc`. It is empty if the results are stored.
  const Expr& rest() const { return rest_; }

  class Bound {
   public:
    Bound(const Requantizer& requantizer, const Launch& launch);
    /// Unless it stores the results, it leaves them in `sums`.
    void run(const Region& region, Matrix sums) const;

   private:
    void (*loop_)(const Requantization&);
    Requantization origin_;
  };

 private:
  class Matcher;

  /// An operand, as a matrix of the result's rows and columns.
  struct Source {
    size_t input;
    Dim offset, pitch;
    bool has_columns;
  };

  void (*loop_)(const Requantization&) = nullptr;
  /// With the constants, but no addresses.
  Requantization maths_;
  std::vector<std::pair<ByColumn Requantization::*, Source>> by_column_;
  std::optional<Source> row_factors_, residual_, out_;
  Expr rest_;
};

}  // namespace camshaft::core::cpu
