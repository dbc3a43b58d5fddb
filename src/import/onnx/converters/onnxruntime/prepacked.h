// Packed weights as ONNX Runtime's CUDA quantiser arranges them for its mixed-precision kernels.
#pragma once

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

/// Whether a matrix of these sizes can be arranged so.
bool can_be_prepacked(int64_t columns, int64_t depth, int64_t bits);

/// The bytes [columns, depth * bits / 8] in their plain order. The layout for sm_80 `interleaves` neighbouring columns,
/// and that for sm_90 does not.
Tensor without_prepacking(const Tensor& bytes, int64_t bits, bool interleaves);

}  // namespace camshaft::core::onnx
