#include "passes/quantization/numerics/weights.h"

#include <cmath>

#include "ops/quantize_rows.h"

namespace camshaft::core::passes {
namespace {

Tensor transposed(const Tensor& matrix, int64_t rows, const Ints& shape) {
  const int64_t columns = matrix.size() / rows;
  Tensor result(matrix.dtype(), shape);
  copy_strided(Ints{columns, rows}, size_of(matrix.dtype()), matrix.data(), Ints{1, columns}, result.data(),
               Ints{rows, 1});
  return result;
}

/// [K][N], as they multiply steps of these sizes.
Tensor by_depth(const ProductWeights& weights, std::span<const float> sizes, int64_t rotation) {
  const int64_t columns = weights.columns(), depth = weights.depth(), group_columns = columns / weights.groups;
  const Tensor source = weights.is_conv ? transposed(weights.tensor, columns, {depth, columns}) : weights.tensor;
  Tensor result = weights.is_conv ? source : Tensor(DType::f32, {depth, columns});
  const float* in = source.as<const float>().data();
  float* out = result.as<float>().data();
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t first = 0; first < columns; first += group_columns) {
      const float size = sizes[weights.channel(k, first)];
      for (int64_t at = k * columns + first, end = at + group_columns; at < end; ++at) out[at] = in[at] * size;
    }
  }
  if (rotation > 1) ops::QuantizeRows::rotate(result.as<float>(), rotation, columns);
  return result;
}

/// Scales each column to fill `type`, and returns what its steps stand for. Nothing if a value is not finite.
std::optional<std::vector<double>> fill_range(std::span<float> matrix, int64_t columns, DType type) {
  std::vector<float> factors(columns), poison(columns);
  for (int64_t at = 0; at < std::ssize(matrix); at += columns) {
    for (int64_t n = 0; n < columns; ++n) {
      const float magnitude = std::abs(matrix[at + n]);
      factors[n] = magnitude > factors[n] ? magnitude : factors[n];
      poison[n] += magnitude * 0;
    }
  }
  if (std::ranges::count(poison, 0.0F) != columns) return std::nullopt;
  std::vector<double> scales;
  for (float& factor : factors) {
    const bool is_zero = factor <= 1e-30F;
    factor = is_zero ? 0 : static_cast<float>(largest(type) / factor);
    scales.push_back(is_zero ? 0 : 1.0 / factor);
  }
  for (int64_t at = 0; at < std::ssize(matrix); at += columns) {
    for (int64_t n = 0; n < columns; ++n) matrix[at + n] *= factors[n];
  }
  return scales;
}

void round_to_bytes(std::span<float> values) {
  for (float& value : values) value = nearest_integer(std::clamp(value, -127.0F, 127.0F));
}

/// Adds `row` times the matrix to `sums`.
void add_product(std::span<const float> row, std::span<const float> matrix, double sign, std::vector<double>& sums) {
  for (size_t k = 0; k < row.size(); ++k) {
    for (size_t n = 0; n < sums.size(); ++n) sums[n] += sign * row[k] * matrix[k * sums.size() + n];
  }
}

void subtract_zero_points(const ProductWeights& weights, const InputSteps& input, std::span<const float> steps,
                          std::vector<double>& sums) {
  const int64_t columns = weights.columns(), group_columns = columns / weights.groups;
  for (int64_t k = 0; k < weights.depth(); ++k) {
    for (int64_t first = 0; first < columns; first += group_columns) {
      const float zero = input.zero_points[weights.channel(k, first)];
      for (int64_t n = first; n < first + group_columns; ++n) sums[n] -= zero * steps[k * columns + n];
    }
  }
}

}  // namespace

std::optional<QuantizedWeights> quantize_weights(const ProductWeights& weights, const InputSteps& input,
                                                 const InputMoments* moments) {
  // Only the sizes' ratios go into the weights, which might otherwise leave FP32's range.
  const float unit = std::ranges::max(input.sizes);
  std::vector<float> ratios = input.sizes;
  for (float& size : ratios) size /= unit;
  const Tensor matrix = by_depth(weights, ratios, input.rotation);
  const std::span<float> values = matrix.as<float>();
  const DType type = is_float(input.type) ? input.type : DType::i8;
  std::optional<std::vector<double>> scales = fill_range(values, weights.columns(), type);
  if (!scales) return std::nullopt;

  std::vector<double> shifts(moments != nullptr || !input.zero_points.empty() ? weights.columns() : 0);
  if (moments != nullptr && type == DType::i8) {
    const InputMoments seen = moments->in_steps(input.sizes, input.rotation);
    const std::vector<float> mean = seen.mean();
    add_product(mean, values, 1, shifts);
    seen.round(values, [](int64_t, int64_t, std::span<float> some) { round_to_bytes(some); });
    add_product(mean, values, -1, shifts);
  } else if (type == DType::i8) {
    round_to_bytes(values);
  }
  if (!input.zero_points.empty()) subtract_zero_points(weights, input, values, shifts);
  for (double& scale : *scales) scale *= unit;
  for (size_t n = 0; n < shifts.size(); ++n) shifts[n] *= (*scales)[n];

  Tensor steps = type == DType::i8 ? Tensor(type, matrix.shape()) : convert(matrix, type);
  if (type == DType::i8) std::ranges::copy(values, steps.as<int8_t>().begin());
  if (weights.is_conv) steps = transposed(steps, weights.depth(), weights.tensor.shape());
  return QuantizedWeights{steps, std::move(*scales), std::move(shifts)};
}

}  // namespace camshaft::core::passes
