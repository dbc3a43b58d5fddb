#include "backends/cuda/driver/tensor_map.h"

#include "backends/cuda/driver/driver.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kNoInterleave = 0, kPromote128Bytes = 2, kZeroFill = 0;

int type_code(const MappedTensor& tensor) {
  const DType dtype = tensor.dtype;
  if (dtype == DType::f16) return 6;
  if (dtype == DType::f32) return tensor.rounds_to_tf32 ? 11 : 7;
  if (dtype == DType::bf16) return 9;
  const size_t width = size_of(dtype);  // The rest move as unsigned integers.
  return width == 8 ? 4 : static_cast<int>(width / 2);
}

/// A tensor's sizes and strides as the driver takes them.
struct Extents {
  uint64_t sizes[5] = {}, byte_strides[5] = {};
  uint64_t bytes = 0;

  explicit Extents(const MappedTensor& tensor) : bytes(tensor.sizes[0] * size_of(tensor.dtype)) {
    sizes[0] = tensor.sizes[0];
    for (int i = 1; i < tensor.rank; ++i) {
      sizes[i] = tensor.sizes[i];
      byte_strides[i - 1] = sizes[i] == 1 ? (bytes + 15) / 16 * 16 : tensor.strides[i] * size_of(tensor.dtype);
      bytes += (sizes[i] - 1) * byte_strides[i - 1];
    }
  }
};

void finish(int status, TensorMap& map, const MappedTensor& tensor, const Extents& extents) {
  if (status != 0) {
    const auto rank = static_cast<size_t>(tensor.rank);
    const std::string doing =
        fmt::format("describing a tensor at {} of sizes {} and strides {}", tensor.data,
                    to_string({tensor.sizes.data(), rank}), to_string({tensor.strides.data(), rank}));
    throw_driver_error(status, doing.c_str());
  }
  // Drivers up to 13.1 set a bit that is only valid for tensors of 128 KiB and more.
  if (driver().version <= 13010 && extents.bytes < uint64_t{128} * 1024) map.words[1] &= ~(uint64_t{1} << 21);
}

}  // namespace

TensorMap tiled_map(const MappedTensor& tensor, const std::array<uint32_t, 5>& box) {
  const Extents extents(tensor);
  TensorMap map;
  const int status = driver().TensorMapEncodeTiled(&map, type_code(tensor), tensor.rank, tensor.data, extents.sizes,
                                                   extents.byte_strides, box.data(), tensor.steps.data(), kNoInterleave,
                                                   static_cast<int>(tensor.swizzle), kPromote128Bytes, kZeroFill);
  finish(status, map, tensor, extents);
  return map;
}

TensorMap im2col_map(const MappedTensor& tensor, const std::array<int, 3>& lower, const std::array<int, 3>& upper,
                     uint32_t channels, uint32_t pixels) {
  const Extents extents(tensor);
  TensorMap map;
  const int status = driver().TensorMapEncodeIm2col(&map, type_code(tensor), tensor.rank, tensor.data, extents.sizes,
                                                    extents.byte_strides, lower.data(), upper.data(), channels, pixels,
                                                    tensor.steps.data(), kNoInterleave,
                                                    static_cast<int>(tensor.swizzle), kPromote128Bytes, kZeroFill);
  finish(status, map, tensor, extents);
  return map;
}

}  // namespace camshaft::core::cuda
