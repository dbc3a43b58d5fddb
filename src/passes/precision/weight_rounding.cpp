#include "passes/precision/weight_rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/file.h"
#include "base/weight_store.h"

namespace camshaft::core::passes {
namespace {

/// Each lane tries one scale, so that no sum crosses lanes and every processor finds the same.
using Lanes = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;

/// To the nearest whole number, within [-lowest, lowest - 1].
template <class T>
T nearest_step(T x, float lowest) {
  constexpr float kRounder = 0x1.8p23F;
  const T low = T{} - lowest;
  const T high = T{} + (lowest - 1);
  x = x > low ? x : low;
  x = x < high ? x : high;
  return (x + kRounder) - kRounder;
}

/// Tries the group's largest weight on each of a range of steps, on either side of zero, and fits the scale to the
/// steps that result by least squares. There is one more step below zero than above, so the scale may be negative.
float best_scale(std::span<const float> weights, const float* importance, float lowest) {
  float extreme = 0;
  for (const float weight : weights) extreme = std::abs(weight) > std::abs(extreme) ? weight : extreme;
  if (extreme == 0) return 0;
  // How far past the lowest step the largest weight lands. The last few put it near the highest.
  static constexpr Lanes kExcesses[] = {
      {0, -0.2F, 0.2F, -0.4F}, {0.4F, -0.6F, 0.6F, -0.8F}, {0.85F, -1.05F, 1.15F, -1.3F}, {-1.25F, -1, -0.75F, -0.5F}};
  float best_fit = 0;
  float scale = -1 / lowest;
  for (const Lanes& excess : std::span(kExcesses).first(lowest > 8 ? 1 : 4)) {
    const Lanes landing = &excess == &kExcesses[3] ? lowest + excess : -(lowest + excess);
    Lanes agreement = {};
    Lanes energy = {};
    for (size_t k = 0; k < weights.size(); ++k) {
      const float unit = weights[k] / extreme;
      const Lanes step = nearest_step(landing * unit, lowest);
      const Lanes weighed = step * importance[k];
      agreement += weighed * unit;
      energy += weighed * step;
    }
    const Lanes fitted = agreement / energy;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!(fitted[lane] * agreement[lane] > best_fit)) continue;
      best_fit = fitted[lane] * agreement[lane];
      scale = fitted[lane];
    }
  }
  return scale * extreme;
}

/// A large weight tends to meet a large activation, which the least squared error would sacrifice to the others.
void weigh_by_size(std::span<const float> row, int64_t group_size, std::span<float> importance) {
  for (size_t first = 0; first < row.size(); first += group_size) {
    const std::span<const float> group = row.subspan(first, group_size);
    float total = std::numeric_limits<float>::min();
    for (const float weight : group) total += std::abs(weight);
    for (size_t k = 0; k < group.size(); ++k)
      importance[first + k] = 1 + std::abs(group[k]) / total * static_cast<float>(group_size);
  }
}

/// FP16, unless some row's scales would leave its range.
DType scale_type(const Tensor& scales) {
  constexpr float kFaintest = 0x1p-17F;
  const auto groups = static_cast<size_t>(scales.shape()[1]);
  for (std::span<const float> rest = scales.as<float>(); !rest.empty(); rest = rest.subspan(groups)) {
    float most = 0;
    for (const float scale : rest.first(groups)) most = std::max(most, std::abs(scale));
    if (most > largest(DType::f16) || (most > 0 && most < kFaintest)) return DType::bf16;
  }
  return DType::f16;
}

/// Reads rows of weights as FP32, padded with zeros.
class Rows {
 public:
  Rows(const Tensor& weights, int64_t padded) : weights_(weights), row_(padded) {}

  std::span<const float> operator[](int64_t index) {
    const auto depth = static_cast<size_t>(weights_.shape()[1]);
    const char* first = static_cast<const char*>(weights_.data()) + index * depth * size_of(weights_.dtype());
    convert(weights_.dtype(), first, DType::f32, row_.data(), depth);
    return row_;
  }

 private:
  const Tensor& weights_;
  std::vector<float> row_;
};

void pack_group(std::span<const float> weights, float scale, const ops::QuantizedMatMul& format, uint8_t* out) {
  const auto lowest = static_cast<float>(format.default_zero_point());
  const auto step = [&](size_t k) {
    return static_cast<int>(lowest + (scale != 0 ? nearest_step(weights[k] / scale, lowest) : 0));
  };
  if (format.bits == 8) {
    for (size_t k = 0; k < weights.size(); ++k) out[k] = step(k);
  } else {
    for (size_t k = 0; k < weights.size(); k += 2) out[k / 2] = step(k) | step(k + 1) << 4;
  }
}

/// The weights, each moved to a step of its group's scale so as to make up for the errors of the others in its row.
Tensor rounded_together(const Tensor& weights, const Tensor& scales, const ops::QuantizedMatMul& format,
                        const InputMoments& moments) {
  const auto transposed = [](const Tensor& matrix) {
    const Ints& shape = matrix.shape();
    return Tensor::copy_of({matrix.dtype(), {shape[1], shape[0]}, matrix.data(), Memory::host, {1, shape[1]}});
  };
  const Tensor by_depth = convert(transposed(weights), DType::f32);
  const Tensor by_group = transposed(scales);
  const auto lowest = static_cast<float>(format.default_zero_point());
  moments.round(by_depth.as<float>(), [&](int64_t k, int64_t first, std::span<float> values) {
    const float* scale = &by_group.as<float>()[k / format.group_size * scales.shape()[0] + first];
    for (size_t n = 0; n < values.size(); ++n)
      values[n] = scale[n] != 0 ? nearest_step(values[n] / scale[n], lowest) * scale[n] : 0;
  });
  return transposed(by_depth);
}

}  // namespace

std::optional<PackedWeights> round_weights(const Tensor& weights, const ops::QuantizedMatMul& format,
                                           const InputMoments* moments, std::span<const float> importance) {
  const int64_t count = weights.shape()[0];
  const int64_t size = format.group_size;
  const int64_t groups = ceil_div(weights.shape()[1], size);
  std::vector<float> weighing =
      moments != nullptr ? moments->importance() : std::vector(importance.begin(), importance.end());
  const bool goes_by_size = weighing.empty() && format.bits == 4;
  weighing.resize(groups * size, 1);
  Rows rows(weights, groups * size);

  const Tensor exact(DType::f32, {count, groups});
  float* scale = exact.as<float>().data();
  for (int64_t n = 0; n < count; ++n) {
    const std::span<const float> row = rows[n];
    if (!std::ranges::all_of(row, [](float weight) { return std::isfinite(weight); })) return std::nullopt;
    if (goes_by_size) weigh_by_size(row, size, weighing);
    for (int64_t k = 0; k < groups * size; k += size)
      *scale++ = best_scale(row.subspan(k, size), &weighing[k], static_cast<float>(format.default_zero_point()));
  }

  // The steps are chosen for the scales as they are stored.
  const int64_t group_bytes = size * format.bits / 8;
  const PackedWeights result{Tensor(DType::u8, {count, groups * group_bytes}), convert(exact, scale_type(exact))};
  convert(result.scales.dtype(), result.scales.data(), DType::f32, exact.data(), exact.size());
  scale = exact.as<float>().data();
  uint8_t* out = result.packed.as<uint8_t>().data();
  const Tensor chosen = moments != nullptr ? rounded_together(weights, exact, format, *moments) : weights;
  Rows chosen_rows(chosen, groups * size);
  for (int64_t n = 0; n < count; ++n) {
    const std::span<const float> row = chosen_rows[n];
    for (int64_t k = 0; k < groups * size; k += size, out += group_bytes)
      pack_group(row.subspan(k, size), *scale++, format, out);
  }
  evict(weights);
  return PackedWeights{stored(result.packed), stored(result.scales)};
}

}  // namespace camshaft::core::passes
