// Finds the stretches of an `Expr` that `ElementwiseLoops::series` can do in registers.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/simd/simd.h"

namespace camshaft::core::cpu {

/// Instructions that each change one running value.
struct Series {
  /// The first is the value that it starts from.
  std::vector<Reg> operands;
  /// Without the load and the store, whose types depend on how the caller holds values.
  std::vector<Action> actions;
  std::vector<Reg> members;
};

/// For each register: the series that ends there, an empty one if it lies inside another, or nothing.
std::vector<std::optional<Series>> find_series(const Expr& expr);

/// Whether a series can load and store `type`, other than as its carrier.
constexpr bool is_series_storage(DType type) {
  return type == DType::u8 || type == DType::i8 || type == DType::bf16 || type == DType::f16;
}

}  // namespace camshaft::core::cpu
