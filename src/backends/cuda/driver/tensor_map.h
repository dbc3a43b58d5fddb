// Descriptors for the tensor memory accelerator of sm_90 and later. Encoding one allocates nothing.
#pragma once

#include <array>
#include <cstdint>

#include "camshaft/tensor.h"

namespace camshaft::core::cuda {

/// Passed by value, to a parameter `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
  uint64_t words[16];
};

enum class Swizzle : uint8_t { none, bytes32, bytes64, bytes128 };

/// Everything is in elements, innermost axis first. Elements outside the tensor load as zero.
struct MappedTensor {
  DType dtype = DType::f16;
  const void* data = nullptr;  ///< 16-byte aligned.
  int rank = 0;
  std::array<int64_t, 5> sizes = {};
  /// The first is taken as 1, and the rest are multiples of 16 bytes. That of an axis of size 1 does not matter.
  std::array<int64_t, 5> strides = {};
  /// A load takes every `steps[i]`th element.
  std::array<uint32_t, 5> steps = {1, 1, 1, 1, 1};
  Swizzle swizzle = Swizzle::bytes128;
  /// FP32 is rounded to TF32 as it loads. Tensor cores would cut it off.
  bool rounds_to_tf32 = false;
};

TensorMap tiled_map(const MappedTensor& tensor, const std::array<uint32_t, 5>& box);

/// For {C, W, H, N}, the corners are in the order {W, H}: `lower` is minus the padding before, and `upper` the padding
/// after, less (taps - 1) * dilation.
TensorMap im2col_map(const MappedTensor& tensor, const std::array<int, 3>& lower, const std::array<int, 3>& upper,
                     uint32_t channels, uint32_t pixels);

}  // namespace camshaft::core::cuda
