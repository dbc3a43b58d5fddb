// Turns an `Expr` into CUDA C++ over primitives/common.cuh.
#pragma once

#include <string>
#include <string_view>

#include "ir/expr.h"

namespace camshaft::core::cuda {

/// The name of an element type in primitives/common.cuh.
std::string_view type_name(DType type);

/// Defines CLUSTER_SIZE, the attribute that makes every launch of a kernel group its blocks along x.
std::string cluster_macro(int blocks);

/// The operands that `expr` loads, ascending and each once.
Ints loaded_operands(const Expr& expr);

enum class Maths : uint8_t {
  exact,
  /// Exact, with no product fused into a sum, because the caller rounds the result to a whole number.
  stepped,
  /// The GPU's approximate instructions, whose error is about that of rounding to FP16.
  fast
};

/// `fast` where a result of this type would hide the difference.
constexpr Maths maths_for(DType stored) { return is_narrow_float(stored) ? Maths::fast : Maths::exact; }

/// Prints a struct such as
///
///     struct Epilogue {
///       using Result = f16;               // `expr.type()`
///       using Loads = List<f32, f16>;     // the stored types of `loaded_operands(expr)`
///       static DEVICE f32 apply(f32 acc, f32 in2, f32 in3) { ... }
///     };
///
/// `apply` takes and gives `Wide` types, so a skeleton calls `widen` on what it loads and `narrow<Result>` to store.
/// It always has the `acc` parameter, as an `int` if `expr` does not use it. The text does not depend on how the
/// operands are numbered, so equal maths shares its compiled code.
std::string print_expr(std::string_view name, const Expr& expr, Maths maths);

}  // namespace camshaft::core::cuda
