#include "ops/quantize_rows.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_types.h"
#include "ops/loops.h"

namespace camshaft::core::ops {
namespace {

void butterfly(float* __restrict low, float* __restrict high, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float sum = low[i] + high[i];
    high[i] = low[i] - high[i];
    low[i] = sum;
  }
}

}  // namespace

void QuantizeRows::rotate(std::span<float> values, int64_t block, int64_t width) {
  for (int64_t start = 0; start < std::ssize(values); start += block * width) {
    float* rows = values.data() + start;
    for (int64_t row = 0; row < block; ++row) {
      if (negates(row)) std::transform(rows + row * width, rows + (row + 1) * width, rows + row * width, std::negate());
    }
    for (int64_t half = width; half < block * width; half *= 2) {
      for (int64_t at = 0; at < block * width; at += 2 * half) butterfly(rows + at, rows + at + half, half);
    }
  }
}

Types QuantizeRows::infer(TypeContext& c) const {
  c.require_inputs(1, 2);
  const Type& x = c.input(0);
  if (!is_common_float(x.dtype) || x.rank() != 2 || !x.shape[1].is_static())
    fail("it needs a matrix of FP32, FP16 or BF16 with rows of a fixed length, but has {}", x.str());
  const int64_t length = x.shape[1].value();
  if (length < 1 || length > kLongestRow) fail("a row has {} elements, but must have 1 to {}", length, kLongestRow);
  if (to != DType::i8 && to != DType::f8e4m3) fail("rows can become int8 or E4M3, but not {}", name_of(to));
  if ((block != 1 && block != 8 && block != 16 && block != kLargestBlock) || length % block != 0)
    fail("a row of {} cannot be rotated in blocks of {}", length, block);
  if (c.inputs().size() == 2 && c.input(1) != Type{DType::f32, {1, length}})
    fail("the factors {} do not match the rows of {}", c.input(1).str(), x.str());
  return {{DType::f32, {x.shape[0], 1}}, {to, x.shape}};
}

// It works in FP32, since any other rounding would tip some steps.
void QuantizeRows::reference(const Evaluation& e) const {
  const int64_t length = e.in[0].shape()[1];
  const auto most_steps = static_cast<float>(largest(to));
  std::vector<double> values = read<double>(e.in[0]);
  const std::vector<double> factors = e.in.size() > 1 ? read<double>(e.in[1]) : std::vector(length, 1.0);
  std::vector<double> scales(e.out[0].size());
  std::vector<float> row(length);
  for_each_index({std::ssize(scales)}, [&](const Ints& index) {
    double* x = values.data() + index[0] * length;
    for (int64_t k = 0; k < length; ++k) row[k] = static_cast<float>(x[k] * factors[k]) / static_cast<float>(block);
    rotate(row, block);
    float most = kLeastMagnitude;
    for (const float value : row) most = std::isfinite(value) ? std::max(most, std::abs(value)) : INFINITY;
    const bool is_finite = std::isfinite(most);
    scales[index[0]] = is_finite ? most / most_steps : NAN;
    for (int64_t k = 0; k < length; ++k) {
      const float steps = is_finite ? row[k] * (most_steps / most) : 0;
      x[k] = is_float(to) ? steps : std::nearbyint(steps);
    }
  });
  write(e.out[0], scales);
  write(e.out[1], values);
}

CAMSHAFT_DEFINE_OP(QuantizeRows);

}  // namespace camshaft::core::ops
