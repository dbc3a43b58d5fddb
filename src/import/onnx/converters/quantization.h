// The pieces of quantised arithmetic that ONNX Runtime's operators share with the standard's.
#pragma once

#include "import/onnx/array.h"

namespace camshaft::core::onnx {

/// It stands for (steps - zero_point) * scale. The zero point may be empty.
struct Quantized {
  Array steps, scale, zero_point;
};

/// To uint8, over the whole range of `x` and zero.
Quantized quantize_dynamically(const Array& x);

/// The int32 product of the steps less their zero points. Those may vary by row of `x`, and by column of `weights`.
Array integer_product(const Quantized& x, const Quantized& weights);
/// That product, times the scales.
Array real_product(const Quantized& x, const Quantized& weights);
/// Turns sums into steps of the zero point's type.
Array requantize(const Array& sums, const Array& factor, const Array& zero_point);

}  // namespace camshaft::core::onnx
