#include <cmath>
#include <random>

#include "base/difference.h"
#include "support/harness.h"

namespace camshaft::core::test {

Tensor random_tensor(DType dtype, const Ints& shape, uint64_t seed, double low, double high) {
  std::mt19937_64 generator(seed);
  std::vector<double> values(product(shape));
  for (double& value : values) {
    value = low + (high - low) * std::ldexp(static_cast<double>(generator() >> 11), -53);
    if (!is_float(dtype)) value = dtype == DType::boolean ? static_cast<double>(value > 0) : std::floor(value);
  }
  return tensor_of_doubles(dtype, shape, values);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return INFINITY;
  Difference difference;
  difference.add(actual.dtype(), actual.data(), expected.data(), actual.size());
  return difference.relative();
}

}  // namespace camshaft::core::test
