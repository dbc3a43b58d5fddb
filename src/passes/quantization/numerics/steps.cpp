#include "passes/quantization/numerics/steps.h"

#include <numeric>

#include "ops/quantize_rows.h"

namespace camshaft::core::passes {
namespace {

/// Keeps a size's reciprocal finite, whatever a calibration cache holds.
float usable(double size) { return static_cast<float>(std::clamp(size, 1e-33, 1e33)); }

}  // namespace

InputSteps InputSteps::uniform(double clip, int64_t channels, DType type) {
  return {type, std::vector(channels, usable(clip / largest(type)))};
}

InputSteps InputSteps::by_channel(const ChannelRanges& ranges, bool is_non_negative) {
  const bool is_shifted = !ranges.below.empty();
  InputSteps steps{is_shifted || is_non_negative ? DType::u8 : DType::i8, {}};
  const double most = largest(steps.type);
  for (size_t c = 0; c < ranges.above.size(); ++c) {
    const double below = is_shifted ? ranges.below[c] : 0;
    steps.sizes.push_back(usable((ranges.above[c] + below) / most));
    if (is_shifted)
      steps.zero_points.push_back(nearest_integer(static_cast<float>(std::min(below / steps.sizes[c], most))));
  }
  // Without VNNI, bytes multiply quickest when they are small. So a tensor that straddles zero is signed.
  const float total = std::reduce(steps.zero_points.begin(), steps.zero_points.end());
  if (total > 64 * static_cast<float>(steps.sizes.size())) {
    steps.type = DType::i8;
    for (float& zero : steps.zero_points) zero -= 128;
  }
  return steps;
}

InputSteps InputSteps::by_row(const std::vector<float>& ranges, int64_t channels, DType type) {
  InputSteps steps{type, std::vector(channels, 1.0F)};
  std::ranges::transform(ranges, steps.sizes.begin(), usable);
  // A float's error is in proportion to its size, so FP8 gains nothing from spreading outliers.
  const int64_t block = std::gcd(channels, ops::QuantizeRows::kLargestBlock);
  if (type == DType::i8 && block >= 8) steps.rotation = block;
  return steps;
}

}  // namespace camshaft::core::passes
