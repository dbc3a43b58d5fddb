// The interpreter's loops for every type. Each type is computed in one of five types, called its carrier.
#pragma once

#include <cmath>
#include <type_traits>

#include "backends/cpu/simd/simd.h"

namespace camshaft::core::cpu {

/// The type in which values of type `t` are computed: f32, f64, i32, i64 or u64.
constexpr DType carrier(DType t) {
  if (is_float(t)) return widened(t);
  return t == DType::u32 ? DType::i64 : t == DType::i64 || t == DType::u64 ? t : DType::i32;
}

/// Calls `visit` with a zero of the C++ type that carries `t`.
template <class Visit>
auto with_carrier(DType t, const Visit& visit) {
  switch (carrier(t)) {
    case DType::f32:
      return visit(float{});
    case DType::f64:
      return visit(double{});
    case DType::i32:
      return visit(int32_t{});
    case DType::i64:
      return visit(int64_t{});
    default:
      return visit(uint64_t{});
  }
}

/// Calls `visit` with an unsigned zero of `width` bytes.
template <class Visit>
auto with_width(int64_t width, const Visit& visit) {
  if (width == 1) return visit(uint8_t{});
  if (width == 2) return visit(uint16_t{});
  return width == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

/// The type in which sums and products of `T` wrap rather than overflow.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

/// The least and greatest values of type `t`, which `T` carries. For floats they are the infinities.
template <class T>
T lowest_of(DType t) {
  if constexpr (std::is_floating_point_v<T>) return -INFINITY;
  return t == DType::boolean ? 0 : static_cast<T>(truncate_to(t, -INFINITY));
}
template <class T>
T highest_of(DType t) {
  if constexpr (std::is_floating_point_v<T>) return INFINITY;
  return static_cast<T>(truncate_to(t, INFINITY));
}

inline int64_t width_of(DType t) { return static_cast<int64_t>(size_of(t)); }

/// The loop for an arithmetic opcode whose arguments have type `t`, held in its carrier.
/// Narrow integers come out unwrapped, and bools as int32.
Loop arithmetic_loop(const Simd& simd, Opcode opcode, DType t);
/// The loop that casts. One of the types is a carrier, unless there is a vector loop.
Loop conversion_loop(const Simd& simd, DType from, DType to);

/// Elements at any two strides, which count elements.
struct Strided {
  std::byte* data;
  int64_t row_stride, column_stride;
};
void copy_block(const Simd& simd, int64_t width, int64_t rows, int64_t columns, Strided source, Strided target);

}  // namespace camshaft::core::cpu
