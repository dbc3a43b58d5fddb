#pragma once

#include "import/onnx/array.h"

namespace camshaft::core::onnx {

/// Exact for a whole FP32 exponent, since rounding to BF16 takes out any error in the last bits. Unlike a cast of bits,
/// it fuses with the maths around it.
inline Array power_of_two(const Array& exponent) { return power(2, exponent).cast(DType::bf16).cast(DType::f32); }

}  // namespace camshaft::core::onnx
