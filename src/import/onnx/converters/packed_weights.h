#pragma once

#include <optional>

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

/// DequantizeLinear in blocks along `axis`, in a form that keeps the steps packed. `zero_points` may be empty.
/// Nothing unless the steps are constant integers of at most 8 bits.
std::optional<Array> dequantize_blocks(const Item& steps, const Array& scales, const Array& zero_points, int64_t axis,
                                       int64_t block, DType dtype);

}  // namespace camshaft::core::onnx
