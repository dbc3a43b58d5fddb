#pragma once

#include "camshaft/tensor.h"

namespace camshaft::core {

constexpr bool is_16_bit_float(DType type) { return type == DType::f16 || type == DType::bf16; }
/// The floats that models compute in, and that the fast kernels take.
constexpr bool is_common_float(DType type) { return is_16_bit_float(type) || type == DType::f32; }

}  // namespace camshaft::core
