// What the reference loops share.
#pragma once

#include <cmath>

#include "base/numeric.h"
#include "camshaft/interrupt.h"

namespace camshaft::core::ops {

/// Calls `body(index)` for each position of `shape`, in row-major order.
template <class Body>
void for_each_index(const Ints& shape, const Body& body) {
  if (product(shape) == 0) return;
  Ints index(shape.size());
  constexpr size_t kStepsPerPoll = 16;
  size_t steps = 0;
  do {
    if (++steps % kStepsPerPoll == 0) InterruptScope::poll();
    body(index);
  } while (core::advance(index, shape));
}

inline int64_t dot(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset += index[i] * strides[i];
  return offset;
}

/// Dense strides, with zero on the axes of size 1.
inline Ints broadcast_strides(const Ints& shape) {
  Ints strides = dense_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) strides[i] *= shape[i] == 1 ? 0 : 1;
  return strides;
}

/// How a reference loop carries integers: arithmetic wraps, and `Order` knows the sign.
using Word = uint64_t;

template <class T>
std::vector<T> read(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), std::is_same_v<T, double> ? DType::f64 : DType::u64, values.data(),
          values.size());
  return values;
}

template <class T>
void write(const Tensor& tensor, const std::vector<T>& values) {
  convert(std::is_same_v<T, double> ? DType::f64 : DType::u64, values.data(), tensor.dtype(), tensor.data(),
          values.size());
}

/// Calls `body(T{})`, where T is the type that carries `dtype`: double or `Word`.
template <class Body>
void with_carrier(DType dtype, const Body& body) {
  if (is_float(dtype)) {
    body(double{});
  } else {
    body(Word{});
  }
}

/// The order of one element type's carried values.
struct Order {
  DType dtype;

  static bool is_nan(double x) { return std::isnan(x); }
  static bool is_nan(Word /*x*/) { return false; }
  static bool less(double a, double b) { return a < b; }
  bool less(Word a, Word b) const {
    return dtype == DType::u64 ? a < b : static_cast<int64_t>(a) < static_cast<int64_t>(b);
  }
  /// The larger or smaller of the two, or the NaN.
  template <class T>
  T extreme(T a, T b, bool largest) const {
    return is_nan(b) || (largest ? less(a, b) : less(b, a)) ? b : a;
  }
  /// The value that `extreme` starts from.
  template <class T>
  T worst(bool largest) const {
    const double bound = largest ? -INFINITY : INFINITY;
    if constexpr (std::is_same_v<T, double>) return bound;
    return dtype == DType::boolean ? !largest : truncate_to(dtype, bound);
  }
};

}  // namespace camshaft::core::ops
