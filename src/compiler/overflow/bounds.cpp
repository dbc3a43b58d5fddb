#include "compiler/overflow/bounds.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/file.h"
#include "ops/conv.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantize_rows.h"
#include "ops/quantized_matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "passes/analysis/walk.h"
#include "runtime/scan_range.h"

namespace camshaft::core {
namespace {

constexpr Bounds kAnything = {-INFINITY, INFINITY};
/// Loops over this many floats are vectorised.
constexpr size_t kLanes = 16;

/// Zero times an infinite bound is zero.
double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

Bounds symmetric(double magnitude) { return {-magnitude, magnitude}; }

Bounds product_of(const Bounds& a, const Bounds& b) {
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Bounds sum_of(const Bounds& a, const Bounds& b) {
  const Bounds sum = {a.low + b.low, a.high + b.high};
  return std::isnan(sum.low) || std::isnan(sum.high) ? kAnything : sum;
}

bool holds_zero(const Bounds& x) { return x.low <= 0 && x.high >= 0; }

Bounds absolute(const Bounds& x) {
  return {holds_zero(x) ? 0 : std::min(std::abs(x.low), std::abs(x.high)), x.magnitude()};
}

bool is_whole_power(const Bounds& exponent) {
  return exponent.low == exponent.high && exponent.low >= 0 && exponent.low == std::floor(exponent.low);
}

Bounds power_of(const Bounds& x, const Bounds& exponent) {
  if (exponent.low != exponent.high || exponent.low < 0) return kAnything;
  const double most = std::pow(x.magnitude(), exponent.low);
  return {x.low >= 0 || std::fmod(exponent.low, 2) == 0 ? 0 : -most, most};
}

Bounds in_exact_arithmetic(const Instruction& instruction, const Bounds& a, const Bounds& b, const Bounds& c) {
  // No finite float has a smaller logarithm.
  constexpr double kLeastLog = -746;
  switch (instruction.opcode) {
    case Opcode::cast:
      return is_float(instruction.type) ? a : Bounds{std::floor(a.low), std::ceil(a.high)};
    case Opcode::select:
      return b.joined(c);
    case Opcode::add:
      return sum_of(a, b);
    case Opcode::sub:
      return sum_of(a, {-b.high, -b.low});
    case Opcode::mul:
      return instruction.args[0] == instruction.args[1] ? product_of(absolute(a), absolute(a)) : product_of(a, b);
    case Opcode::div:
      return holds_zero(b) || !is_float(instruction.type) ? kAnything : product_of(a, {1 / b.high, 1 / b.low});
    case Opcode::rem:
    case Opcode::mod:
      return symmetric(b.magnitude());
    case Opcode::pow:
      return power_of(a, b);
    case Opcode::min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Opcode::max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Opcode::neg:
      return {-a.high, -a.low};
    case Opcode::abs:
      return absolute(a);
    case Opcode::relu:
      return {std::max(a.low, 0.0), std::max(a.high, 0.0)};
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
      return {std::floor(a.low), std::ceil(a.high)};
    case Opcode::sqrt:
      return {std::sqrt(std::max(a.low, 0.0)), std::sqrt(std::max(a.high, 0.0))};
    case Opcode::rsqrt:
      return {0, a.low > 0 ? 1 / std::sqrt(a.low) : INFINITY};
    case Opcode::exp:
      return {std::exp(a.low), std::exp(a.high)};
    case Opcode::log:
      return {a.low > 0 ? std::log(a.low) : kLeastLog, a.high > 0 ? std::log(a.high) : kLeastLog};
    case Opcode::sigmoid:
      return {0, 1};
    case Opcode::sign:
    case Opcode::sin:
    case Opcode::cos:
    case Opcode::tanh:
    case Opcode::erf:
      return {-1, 1};
    case Opcode::asin:
    case Opcode::acos:
    case Opcode::atan:
      return {-4, 4};
    case Opcode::softplus:
      return {0, std::max(a.high, 0.0) + 1};
    case Opcode::gelu:
    case Opcode::gelu_tanh:
    case Opcode::silu:
      return {-1, std::max(a.high, 0.0)};
    default:
      return kAnything;
  }
}

/// Reads a constant a row at a time, as floats, with zeros after them up to a multiple of `kLanes`.
class RowReader {
 public:
  RowReader(const Tensor& tensor, int64_t length) : tensor_(tensor), length_(length), row_(round_up(length, kLanes)) {}

  const std::vector<float>& read(int64_t first) {
    const char* data =
        static_cast<const char*>(tensor_.data()) + first * static_cast<int64_t>(size_of(tensor_.dtype()));
    convert(tensor_.dtype(), data, DType::f32, row_.data(), length_);
    return row_;
  }

 private:
  const Tensor& tensor_;
  int64_t length_;
  std::vector<float> row_;
};

/// Adds the magnitudes of `kLanes` values to as many sums.
inline void add_magnitudes(float* __restrict sums, const float* __restrict values) {
  // This reads every weight of a model, and the compiler would not make vectors of it here.
  using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));
  using Bits = int32_t __attribute__((vector_size(16), aligned(4), may_alias));
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kLanes; lane += 4) {
    const Bits magnitudes = *reinterpret_cast<const Bits*>(values + lane) & INT32_MAX;
    *reinterpret_cast<Floats*>(sums + lane) += reinterpret_cast<Floats>(magnitudes);
  }
}

/// Bit 0 stands for a weight that is not negative, and bit 1 for one that is not positive. Zero has both, as it makes
/// an infinity NaN.
uint8_t signs_of(float weight) { return (weight >= 0 ? 1 : 0) | (weight <= 0 ? 2 : 0); }
constexpr uint8_t kBothSigns = 3;

struct Matrix {
  int64_t offset, rows, columns, row_stride;
};

/// Each row gives one result. Its columns repeat `channels` inputs, and each group of rows reads inputs of its own.
Gain gain_by_rows(const Tensor& weights, const Matrix& matrix, int64_t channels, int64_t groups) {
  Gain gain{0, true};
  RowReader reader(weights, matrix.columns);
  const int64_t group_rows = matrix.rows / groups;
  std::vector<uint8_t> signs;
  bool is_mixed = false;
  for (int64_t i = 0; i < matrix.rows; ++i) {
    const std::vector<float>& row = reader.read(matrix.offset + i * matrix.row_stride);
    std::array<float, kLanes> sums = {};
    for (size_t k = 0; k < row.size(); k += kLanes) add_magnitudes(sums.data(), &row[k]);
    gain.add(std::accumulate(sums.begin(), sums.end(), 0.0));
    if (i % group_rows == 0) {
      signs.assign(channels, 0);
      is_mixed = false;
    }
    if (is_mixed) continue;
    for (int64_t tap = 0; tap < matrix.columns; tap += channels) {
      for (int64_t k = 0; k < channels; ++k) signs[k] |= signs_of(row[tap + k]);
    }
    is_mixed = std::count(signs.begin(), signs.end(), kBothSigns) == channels;
    if (!is_mixed && (i + 1) % group_rows == 0) gain.has_both_signs = false;
  }
  return gain;
}

/// Each column gives one result.
Gain gain_by_columns(const Tensor& weights, const Matrix& matrix) {
  Gain gain{0, true};
  RowReader reader(weights, matrix.columns);
  std::vector<float> sums(round_up(matrix.columns, kLanes));
  for (int64_t i = 0; i < matrix.rows; ++i) {
    const std::vector<float>& row = reader.read(matrix.offset + i * matrix.row_stride);
    for (size_t k = 0; k < row.size(); k += kLanes) add_magnitudes(&sums[k], &row[k]);
    uint8_t signs = 0;
    for (int64_t k = 0; k < matrix.columns && signs != kBothSigns; ++k) signs |= signs_of(row[k]);
    gain.has_both_signs = gain.has_both_signs && signs == kBothSigns;
  }
  for (const float sum : sums) gain.add(sum);
  return gain;
}

/// The most terms in one of a product's sums.
double depth_of(const Problem& problem) {
  const Shape& shape = problem.inputs[1].shape;
  if (problem.op.is<ops::MatMul>()) return static_cast<double>(shape[shape.size() - 2].upper());
  return static_cast<double>(element_count(std::span(shape).subspan(1)).upper());
}

/// Nothing unless the weights are floats, and a convolution's or one matrix with contiguous rows or columns.
std::optional<Gain> measured_gain(const Problem& problem, const Tensor& weights) {
  const Operand& operand = problem.inputs[1];
  const auto* conv = problem.op.as<ops::Conv>();
  const auto* transposed = problem.op.as<ops::ConvTranspose>();
  if (size_of(operand.dtype) == 1 || !operand.offset.is_static() || !is_static(operand.strides)) return std::nullopt;
  const int64_t offset = operand.offset.value();
  if (conv != nullptr || transposed != nullptr) {
    if (!is_static(operand.shape) || element_count(operand.shape) == 0) return std::nullopt;
    const Ints shape = eval(operand.shape);
    const int64_t depth = product(shape) / shape[0];
    const int64_t groups = conv != nullptr ? conv->groups : transposed->groups;
    char* first = static_cast<char*>(weights.data()) + offset * static_cast<int64_t>(size_of(operand.dtype));
    const Tensor dense = Tensor::copy_of({operand.dtype, shape, first, Memory::host, eval(operand.strides)});
    return gain_by_rows(dense, {0, shape[0], depth, depth}, shape.back(), groups);
  }
  const Ints strides = eval(operand.strides);
  const size_t batch_axes = strides.size() - 2;
  const std::span<const Dim> sizes = std::span(operand.shape).last(2);
  const bool is_shared = std::all_of(strides.begin(), strides.end() - 2, [](int64_t stride) { return stride == 0; });
  if (!is_shared || !is_static(sizes) || element_count(sizes) == 0) return std::nullopt;
  const int64_t depth = sizes[0].value();
  const int64_t width = sizes[1].value();
  if (strides.back() == 1) return gain_by_columns(weights, {offset, depth, width, strides[batch_axes]});
  if (strides[batch_axes] == 1) return gain_by_rows(weights, {offset, width, depth, strides.back()}, depth, 1);
  return std::nullopt;
}

double count_along(const Operand& operand, const Ints& axes) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(operand.shape[axis].upper());
  return count;
}

Bounds bounds_of_reduction(const ops::Reduce& reduce, const Operand& operand, const Bounds& x) {
  if (reduce.kind == ops::Reduce::Kind::sum) return product_of(x, {0, count_along(operand, reduce.axes)});
  if (reduce.kind == ops::Reduce::Kind::product && x.magnitude() > 1) return kAnything;
  return reduce.kind == ops::Reduce::Kind::product ? symmetric(1) : x;
}

Bounds bounds_in_exact_arithmetic(const Problem& problem, std::span<const Bounds> inputs, const Gain* gain) {
  const Op& op = problem.op;
  if (passes::is_gemm(problem.op)) {
    const double most = gain != nullptr ? gain->most : times(inputs[1].magnitude(), depth_of(problem));
    return symmetric(times(inputs[0].magnitude(), most));
  }
  if (const auto* packed = op.as<ops::QuantizedMatMul>()) {
    const auto centre = static_cast<double>(packed->default_zero_point());
    const double step = problem.anchor_inputs > 3 ? 2 * centre + inputs[3].magnitude() : centre;
    const auto depth = static_cast<double>(problem.inputs[0].shape[1].upper());
    return symmetric(times(inputs[0].magnitude(), times(inputs[2].magnitude(), step * depth)));
  }
  if (ops::attention_of(op) != nullptr) return inputs[2].joined({0, 0});
  if (const auto* rotary = op.as<ops::Rotary>()) {
    const double row = std::sqrt(count_along(problem.inputs[0], {3}));
    const double most = rotary->normalizes ? times(row, inputs[3].magnitude()) : inputs[0].magnitude();
    return symmetric(times(most, std::max(inputs[1].magnitude() + inputs[2].magnitude(), 1.0)));
  }
  if (const auto* recurrent = op.as<ops::Recurrent>(); recurrent != nullptr && recurrent->is_bounded)
    return inputs[ops::Recurrent::kHidden].joined(symmetric(1));
  if (op.is<ops::Pool>() || op.is<ops::Gather>() || op.is<ops::TopK>()) return inputs[0].joined({0, 0});
  if (const auto* reduce = op.as<ops::Reduce>()) return bounds_of_reduction(*reduce, problem.inputs[0], inputs[0]);
  if (const auto* norm = op.as<ops::Norm>()) return symmetric(std::sqrt(count_along(problem.inputs[0], norm->axes)));
  if (const auto* rows = op.as<ops::QuantizeRows>()) {
    const double factor = inputs.size() > 1 ? inputs[1].magnitude() : 1;
    return {0, times(inputs[0].magnitude(), factor) / largest(rows->to)};
  }
  if (const auto* softmax = op.as<ops::Softmax>()) {
    if (!softmax->log) return {0, 1};
    return {-2 * inputs[0].magnitude() - std::log(count_along(problem.inputs[0], softmax->axes) + 1), 0};
  }
  if (const auto* scan = op.as<ops::Cumulative>()) {
    return scan->product ? kAnything : product_of(inputs[0], {0, count_along(problem.inputs[0], {scan->axis})});
  }
  if (const auto* scatter = op.as<ops::Scatter>()) {
    const bool grows = scatter->combine == ops::Scatter::Combine::add || scatter->combine == ops::Scatter::Combine::mul;
    return grows ? kAnything : inputs[0].joined(inputs[1]);
  }
  return bounds_of(problem.outputs[0].dtype);
}

}  // namespace

Bounds bounds_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (is_float(dtype)) return symmetric(largest(dtype));
  const double range = std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
  return is_unsigned(dtype) ? Bounds{0, range} : symmetric(range / 2);
}

Bounds bounds_of(const Tensor& tensor) {
  if (size_of(tensor.dtype()) == 1) return bounds_of(tensor.dtype());
  constexpr int64_t kPiece = 1024;
  std::array<float, kPiece> values = {};
  std::array<float, kLanes> lows, highs;
  lows.fill(INFINITY);
  highs.fill(-INFINITY);
  for (int64_t first = 0; first < tensor.size(); first += kPiece) {
    const int64_t count = std::min(kPiece, tensor.size() - first);
    const char* data = static_cast<const char*>(tensor.data()) + first * static_cast<int64_t>(size_of(tensor.dtype()));
    convert(tensor.dtype(), data, DType::f32, values.data(), count);
    if (find_suspects(scan_range(DType::f32, values.data(), count, kNotANumber)) != 0) return kAnything;
    std::fill(values.begin() + count, values.end(), values[0]);
    for (size_t k = 0; k < kPiece; k += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        lows[lane] = values[k + lane] < lows[lane] ? values[k + lane] : lows[lane];
        highs[lane] = values[k + lane] > highs[lane] ? values[k + lane] : highs[lane];
      }
    }
  }
  evict(tensor);
  const Bounds bounds{*std::min_element(lows.begin(), lows.end()), *std::max_element(highs.begin(), highs.end())};
  return bounds.low <= bounds.high ? bounds : Bounds{};
}

Bounds finite_bounds_of(const Tensor& tensor) {
  const Tensor singles = convert(tensor, DType::f32);
  Bounds bounds;
  for (const float value : singles.as<const float>()) {
    if (std::isfinite(value)) bounds = bounds.joined({value, value});
  }
  return bounds;
}

Gain gain_of(const Problem& problem, const Tensor& weights) {
  const std::optional<Gain> gain = measured_gain(problem, weights);
  evict(weights);
  return gain ? *gain : Gain{times(bounds_of(weights).magnitude(), depth_of(problem)), false};
}

Bounds bounds_of(const Problem& problem, std::span<const Bounds> inputs, const Gain* gain) {
  const Bounds bounds = bounds_in_exact_arithmetic(problem, inputs, gain);
  // A sum in FP32, of rounded weights, may pass the exact one.
  constexpr double kRoundingRoom = 1.01;
  return passes::is_product(problem.op) ? product_of(bounds, {1, kRoundingRoom}) : bounds;
}

Bounds bounds_of(const Instruction& instruction, std::span<const Bounds> earlier) {
  if (instruction.opcode == Opcode::constant) {
    const double value = is_float(instruction.type) ? instruction.real : static_cast<double>(instruction.integer);
    return std::isnan(value) ? Bounds{} : Bounds{value, value};
  }
  const auto argument = [&](size_t i) { return instruction.args[i] >= 0 ? earlier[instruction.args[i]] : Bounds{}; };
  const Bounds exact = in_exact_arithmetic(instruction, argument(0), argument(1), argument(2));
  if (is_float(instruction.type)) return exact;
  const Bounds whole = bounds_of(instruction.type);
  return instruction.type != DType::boolean && exact.low >= whole.low && exact.high < whole.high ? exact : whole;
}

bool is_singular(const Instruction& instruction, std::span<const Bounds> earlier) {
  if (!is_float(instruction.type)) return false;
  constexpr double kLargestExponent = 88;
  const auto argument = [&](size_t i) { return earlier[instruction.args[i]]; };
  switch (instruction.opcode) {
    case Opcode::constant:
      return !std::isfinite(instruction.real);
    case Opcode::div:
    case Opcode::rem:
    case Opcode::mod:
      return holds_zero(argument(1));
    case Opcode::pow:
      return !is_whole_power(argument(1));
    case Opcode::sqrt:
      return argument(0).low < 0;
    case Opcode::rsqrt:
    case Opcode::log:
      return argument(0).low <= 0;
    case Opcode::exp:
      return argument(0).high > kLargestExponent;
    case Opcode::sinh:
    case Opcode::cosh:
      return argument(0).magnitude() > kLargestExponent;
    case Opcode::asin:
    case Opcode::acos:
    case Opcode::acosh:
    case Opcode::atanh:
      return true;
    default:
      return false;
  }
}

}  // namespace camshaft::core
