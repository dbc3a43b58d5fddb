#include "base/difference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace camshaft::core {

void Difference::add(DType dtype, const void* actual, const void* expected, size_t count) {
  const size_t width = size_of(dtype);
  if (!is_float(dtype) && !(rounded_ && is_integer(dtype) && width == 1)) {
    mismatch_ = mismatch_ || (count > 0 && std::memcmp(actual, expected, count * width) != 0);
    return;
  }
  constexpr size_t kBlock = 1024;
  std::array<float, kBlock> singles;
  std::array<double, kBlock> got;
  std::array<double, kBlock> want;
  for (size_t first = 0; first < count; first += kBlock) {
    const size_t length = std::min(kBlock, count - first);
    const auto widen = [&](const void* data, double* values) {
      const char* block = static_cast<const char*>(data) + first * width;
      if (dtype == DType::f64) return convert(dtype, block, dtype, values, length);
      convert(dtype, block, DType::f32, singles.data(), length);
      std::copy_n(singles.data(), length, values);
    };
    widen(actual, got.data());
    widen(expected, want.data());
    for (size_t i = 0; i < length; ++i) {
      const double error = std::abs(got[i] - want[i]);
      if (!std::isfinite(error)) {
        mismatch_ = mismatch_ || !(got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i])));
        continue;
      }
      error_ += error * error;
      norm_ += want[i] * want[i];
      ++count_;
      if (error > worst_error_) {
        worst_error_ = error;
        worst_size_ = std::abs(want[i]);
      }
    }
  }
}

double Difference::relative() const { return mismatch_ ? INFINITY : error_ == 0 ? 0 : std::sqrt(error_ / norm_); }

double Difference::worst() const {
  return mismatch_ ? INFINITY : error_ == 0 ? 0 : worst_error_ / (worst_size_ + std::sqrt(norm_ / count_));
}

double rounding_allowance(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 1e-11;
    case DType::f32:
      return 3e-5;
    case DType::f16:
      return 2e-3;
    case DType::bf16:
      return 1.2e-2;
    default:
      return is_float(dtype) ? 0.1 : 0;
  }
}

}  // namespace camshaft::core
