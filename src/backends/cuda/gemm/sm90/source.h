// The generated text of the wgmma kernels.
#pragma once

#include <string>

#include "backends/cuda/gemm/sm90/config.h"

namespace camshaft::core::cuda::wgmma {

/// An overload of `wgmma(accumulators, left, right, accumulate)` that is 64 by `columns`. The left operand is a
/// descriptor, or four registers. A 16-bit right operand may have K down its rows, rather than along them.
std::string print_wgmma(DType left, DType right, int columns, bool left_in_registers, bool transposes_right = false);

/// As `print_expr`, but a last rounding to 8-bit integers is left to the store, which has an instruction for it.
std::string print_maths(std::string_view name, const Expr& expr);

/// Declares the constants and types that gemm.cuh lists.
void declare_gemm(KernelSpec& spec, const GemmConfig& config);

}  // namespace camshaft::core::cuda::wgmma
