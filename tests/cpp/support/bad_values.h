// Puts huge, infinite and NaN values in a layer's inputs, and judges how far they spread.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft::core::test {

enum class BadValue : uint8_t { nan, infinite, huge };
inline constexpr std::array kBadValues = {BadValue::nan, BadValue::infinite, BadValue::huge};

const char* describe(BadValue value);

/// A copy of a buffer of `dtype` with a few elements replaced. The seed alone decides which.
Tensor with_bad_values(const Tensor& buffer, DType dtype, BadValue value, uint64_t seed);

/// The elements of an output buffer that depend on the replaced ones.
class Reach {
 public:
  /// From the reference's results without the bad values, and with each kind.
  Reach(DType dtype, const Tensor& clean, std::span<const Tensor> spoiled);

  /// The elements in reach, in order.
  std::vector<double> inside(const Tensor& buffer) const;
  /// Gives the elements in reach their clean values, which leaves `buffer` to differ only in the others.
  void clean_inside(const Tensor& buffer) const;

 private:
  DType dtype_;
  Tensor clean_;
  std::vector<size_t> offsets_;  // In bytes.
};

}  // namespace camshaft::core::test
