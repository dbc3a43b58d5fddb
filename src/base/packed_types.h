// The element types that files pack and that tensors hold in a wider type.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft::core {

/// Elements of `bits` each, the lowest first. Integers are held in bytes, float4e2m1 in FP8, and float8e8m0 in FP32.
inline Tensor unpack(DType held, int bits, const std::vector<int64_t>& shape, const void* packed) {
  constexpr uint8_t kFloat4AsFloat8[] = {0x00, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c};
  const auto* bytes = static_cast<const uint8_t*>(packed);
  const Tensor tensor(held, shape);
  if (held == DType::f32) {
    for (float& power : tensor.as<float>()) {
      const int exponent = *bytes++;
      power = exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127);
    }
    return tensor;
  }
  const int sign = 1 << (bits - 1);
  for (size_t bit = 0; uint8_t & element : tensor.as<uint8_t>()) {
    const int code = bytes[bit / 8] >> (bit % 8) & (2 * sign - 1);
    element = held == DType::i8 ? (code ^ sign) - sign : code;
    if (held == DType::f8e4m3) element = kFloat4AsFloat8[code & 7] | (code & 8) << 4;
    bit += bits;
  }
  return tensor;
}

}  // namespace camshaft::core
