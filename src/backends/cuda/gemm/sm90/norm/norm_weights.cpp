#include "backends/cuda/gemm/sm90/norm/norm_weights.h"

#include <algorithm>
#include <cmath>

namespace camshaft::core::cuda::wgmma {
namespace {

/// The epilogue for one column, with no rounding.
double value_at(const Problem& norm, Constants constants, int64_t column, double normal) {
  std::vector<double> values;
  for (const Instruction& step : norm.epilogue.code()) {
    const auto arg = [&](size_t i) { return values[static_cast<size_t>(step.args[i])]; };
    const auto loaded = [&] {
      const auto input = static_cast<size_t>(step.integer);
      const Operand& operand = norm.inputs[input];
      const auto* first = static_cast<const char*>(address(constants[input]->data(), operand, {}));
      const int64_t stride = operand.strides.back().value() * static_cast<int64_t>(size_of(operand.dtype));
      double value = 0;
      convert(operand.dtype, first + column * stride, DType::f64, &value, 1);
      return value;
    };
    using enum Opcode;
    values.push_back(step.opcode == acc        ? normal
                     : step.opcode == load     ? loaded()
                     : step.opcode == constant ? step.real
                     : step.opcode == cast     ? arg(0)
                     : step.opcode == add      ? arg(0) + arg(1)
                     : step.opcode == sub      ? arg(0) - arg(1)
                                               : arg(0) * arg(1));
  }
  return values.back();
}

/// Rounds to `bits` significant bits, with error diffusion down each column: a weight moves by up to one unit in the
/// last place against the error so far. So a centred column still sums to zero, and cancels a row's mean however large.
void round_keeping_sums(std::span<float> weights, size_t columns, int bits) {
  const float splitter = std::ldexp(1.F, 24 - bits) + 1, step = std::ldexp(1.F, -bits);
  std::vector<float> errors(columns);
  for (size_t start = 0; start < weights.size(); start += columns) {
    for (size_t column = 0; column < columns; ++column) {
      float& weight = weights[start + column];
      const float most = std::abs(weight) * step;
      const float aim = weight - std::min(std::max(errors[column] / 2, -most), most);
      const float spread = aim * splitter, rounded = spread - (spread - aim);
      errors[column] += rounded - weight;
      weight = rounded;
    }
  }
}

}  // namespace

bool is_affine(const Problem& norm) {
  std::vector<int> degrees;
  for (const Instruction& step : norm.epilogue.code()) {
    const auto degree = [&](size_t i) { return degrees[static_cast<size_t>(step.args[i])]; };
    if (!is_float(step.type) || size_of(step.type) < 2) return false;
    switch (step.opcode) {
      case Opcode::acc:
        degrees.push_back(1);
        break;
      case Opcode::constant:
        degrees.push_back(0);
        break;
      case Opcode::load:
        if (!is_per_column(norm.inputs[static_cast<size_t>(step.integer)])) return false;
        degrees.push_back(0);
        break;
      case Opcode::cast:
        degrees.push_back(degree(0));
        break;
      case Opcode::add:
      case Opcode::sub:
        degrees.push_back(std::max(degree(0), degree(1)));
        break;
      case Opcode::mul:
        degrees.push_back(degree(0) + degree(1));
        break;
      default:
        return false;
    }
    if (degrees.back() > 1) return false;
  }
  return degrees.back() == 1;
}

bool may_shift(const Problem& norm) {
  return std::ranges::any_of(norm.epilogue.code(), [](const Instruction& step) {
    return step.opcode == Opcode::add || step.opcode == Opcode::sub;
  });
}

Affine affine_of(const Problem& norm, Constants constants) {
  Affine affine;
  for (int64_t column = 0; column < norm.outputs[0].shape.back().value(); ++column) {
    const double shift = value_at(norm, constants, column, 0);
    affine.gain.push_back(static_cast<float>(value_at(norm, constants, column, 1) - shift));
    affine.shift.push_back(static_cast<float>(shift));
  }
  return affine;
}

FoldedWeights fold(const Affine& affine, bool centers, const Operand& weights, const Tensor& buffer) {
  const auto columns = static_cast<size_t>(weights.shape[0].value());
  const size_t k_size = affine.gain.size();
  const Tensor wide = convert(buffer, DType::f32);
  const int64_t across = weights.strides[0].value(), down = weights.strides[3].value();
  const Tensor folded(DType::f32, {static_cast<int64_t>(k_size), static_cast<int64_t>(columns)});
  const std::span<float> values = folded.as<float>();
  std::vector<double> sums(columns), shifts(columns);
  float most = 0;
  for (size_t row = 0; row < k_size; ++row) {
    const float* from = wide.as<float>().data() + weights.offset.value() + static_cast<int64_t>(row) * down;
    for (size_t column = 0; column < columns; ++column) {
      const float weight = from[static_cast<int64_t>(column) * across], gained = weight * affine.gain[row];
      values[row * columns + column] = gained;
      sums[column] += gained;
      shifts[column] += double{weight} * affine.shift[row];
      if (std::isfinite(gained)) most = std::max(most, std::abs(gained));
    }
  }
  // The largest goes just below 2^13, so that no gain makes weights overflow FP16, or vanish in it.
  int exponent = 0;
  std::frexp(most, &exponent);
  const float scale = std::ldexp(1.F, std::clamp(13 - exponent, -60, 60));
  std::vector<float> means(columns);
  for (size_t column = 0; centers && column < columns; ++column)
    means[column] = static_cast<float>(sums[column] / static_cast<double>(k_size));
  for (size_t start = 0; start < values.size(); start += columns) {
    for (size_t column = 0; column < columns; ++column)
      values[start + column] = (values[start + column] - means[column]) * scale;
  }
  if (centers) round_keeping_sums(values, columns, weights.dtype == DType::f16 ? 11 : 8);
  const Tensor shift = Tensor::copy_of({DType::f64, {static_cast<int64_t>(columns)}, shifts.data()});
  return {convert(folded, weights.dtype), convert(shift, DType::f32), 1 / scale};
}

}  // namespace camshaft::core::cuda::wgmma
