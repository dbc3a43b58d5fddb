// Element types as numbers: their classes, rounding, and conversion of host arrays.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft::core {

using Ints = std::vector<int64_t>;

constexpr int kDTypeCount = static_cast<int>(DType::f8e5m2) + 1;
constexpr size_t kMaxRank = 12;

constexpr bool is_float(DType t) { return t >= DType::f16; }
constexpr bool is_narrow_float(DType t) { return is_float(t) && t != DType::f32 && t != DType::f64; }
constexpr bool is_integer(DType t) { return !is_float(t) && t != DType::boolean; }
constexpr bool is_unsigned(DType t) { return t == DType::u8 || t == DType::u16 || t == DType::u32 || t == DType::u64; }
/// The type in which arithmetic on `t` is carried.
constexpr DType widened(DType t) { return is_narrow_float(t) ? DType::f32 : t; }
/// The enumerator's own spelling, such as "f32".
std::string_view short_name(DType t);
/// The largest finite value.
double largest(DType t);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
/// The number of elements. Throws on a negative size or an overflow.
int64_t product(std::span<const int64_t> shape);
Ints dense_strides(std::span<const int64_t> shape);

/// `value` as a floating-point type holds it: to nearest, ties to even. The 8-bit types saturate.
double round_to(DType t, double value);
/// `value` as an integer type or bool holds it. A uint64 travels as its bit pattern.
int64_t wrap_to(DType t, int64_t value);
/// Float to integer: toward zero, saturating, NaN to zero. To bool: whether it is not zero.
int64_t truncate_to(DType t, double value);

/// Converts `count` dense elements as the `cast` opcode does. Quick between FP32 and the 16-bit floats.
void convert(DType from, const void* source, DType to, void* target, size_t count);
/// `tensor` itself when it has that type already.
Tensor convert(const Tensor& tensor, DType to);

std::vector<double> to_doubles(const Tensor& tensor);
Ints to_ints(const Tensor& tensor);
/// Overwrites `tensor`'s elements, converting to its type.
void store(const Tensor& tensor, std::span<const double> values);
void store(const Tensor& tensor, std::span<const int64_t> values);
Tensor tensor_of_doubles(DType dtype, Ints shape, std::span<const double> values);
Tensor tensor_of_ints(DType dtype, Ints shape, std::span<const int64_t> values);

/// Copies elements of `width` bytes between strided host arrays. Strides are in elements. Allocates nothing.
void copy_strided(std::span<const int64_t> shape, size_t width, const void* source,
                  std::span<const int64_t> source_strides, void* target, std::span<const int64_t> target_strides);

/// Steps `index` through `shape` in row-major order, and returns false after the last position.
bool advance(std::span<int64_t> index, std::span<const int64_t> shape);

}  // namespace camshaft::core
