// What the 8-bit values of a product's input stand for.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "base/numeric.h"

namespace camshaft::core::passes {

/// How far each channel of a tensor reaches.
struct ChannelRanges {
  std::vector<float> above;
  /// Empty where the tensor has no zero points: it is then signed, or is never negative.
  std::vector<float> below = {};
};

/// A value is (step - zero point) * size, for its channel. Rows that are scaled as they run have their own scale too.
struct InputSteps {
  /// One size for every channel.
  static InputSteps uniform(double clip, int64_t channels, DType type);
  static InputSteps by_channel(const ChannelRanges& ranges, bool is_non_negative);
  /// For `ops::QuantizeRows`. `ranges` may be empty.
  static InputSteps by_row(const std::vector<float>& ranges, int64_t channels, DType type);

  DType type = DType::i8;
  std::vector<float> sizes;
  /// Whole numbers, or empty.
  std::vector<float> zero_points = {};
  int64_t rotation = 1;

  bool is_uniform() const { return std::ranges::count(sizes, sizes[0]) == std::ssize(sizes); }
};

/// A range, to 16 significant bits. Ranges by channel are kept so, as a calibration cache then gives them back exactly.
inline float shortened(float range) { return std::bit_cast<float>((std::bit_cast<uint32_t>(range) + 0x80) & ~0xFFU); }

/// To even, for magnitudes below 2^22. Unlike the library's, it is vectorised.
inline float nearest_integer(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

}  // namespace camshaft::core::passes
