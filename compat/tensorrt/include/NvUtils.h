// TensorRT 8's helpers for reordering weights. Each is an error here.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace utils {

inline bool reshapeWeights(Weights const&, int32_t const*, int32_t const*, void*, int32_t) noexcept {
  return camshaft::trt::Reporter(*::getLogger()).refuse("utils::reshapeWeights");
}
inline bool reorderSubBuffers(void*, int32_t const*, int32_t, int32_t) noexcept {
  return camshaft::trt::Reporter(*::getLogger()).refuse("utils::reorderSubBuffers");
}
inline bool transposeSubBuffers(void*, DataType, int32_t, int32_t, int32_t) noexcept {
  return camshaft::trt::Reporter(*::getLogger()).refuse("utils::transposeSubBuffers");
}

}  // namespace utils
}  // namespace nvinfer1
