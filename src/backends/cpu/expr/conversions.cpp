// Loops that change elements' type or place.
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/expr/loops.h"

namespace camshaft::core::cpu {
namespace {

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    constexpr To kLow = std::numeric_limits<To>::min(), kHigh = std::numeric_limits<To>::max();
    if (x >= static_cast<From>(kHigh)) return kHigh;
    return x > static_cast<From>(kLow) ? static_cast<To>(x) : std::isnan(x) ? 0 : kLow;
  } else {
    return static_cast<To>(x);
  }
}

template <class From, class To>
void convert_loop(const LoopArguments& arguments) {
  const Block in = arguments.in[0];
  for (int64_t r = 0, columns = arguments.columns; r < arguments.rows; ++r) {
    const From* source = in.row<From>(r);
    To* target = arguments.out.row<To>(r);
    for (int64_t i = 0; i < columns; ++i) target[i] = cast<To>(source[i & in.mask]);
  }
}

void narrow_float_loop(const LoopArguments& arguments) {
  const Block in = arguments.in[0];
  const int64_t width = width_of(arguments.to);
  for (int64_t r = 0; r < arguments.rows; ++r) {
    auto* target = arguments.out.row<std::byte>(r);
    const int64_t distinct = in.mask != 0 ? arguments.columns : 1;
    convert(arguments.from, in.row<std::byte>(r), arguments.to, target, distinct);
    for (int64_t i = distinct; i < arguments.columns; ++i) std::memcpy(target + i * width, target, width);
  }
}

void byte_to_bool_loop(const LoopArguments& arguments) {
  convert_loop<uint8_t, int32_t>(arguments);
  for (int64_t r = 0; r < arguments.rows; ++r) {
    auto* values = arguments.out.row<int32_t>(r);
    for (int64_t i = 0; i < arguments.columns; ++i) values[i] = values[i] != 0 ? 1 : 0;
  }
}

template <class From>
Loop from_carrier(DType to) {
  if (to == DType::boolean) return convert_loop<From, bool>;
  if (to == DType::f32) return convert_loop<From, float>;
  if (to == DType::f64) return convert_loop<From, double>;
  return with_width(width_of(to), [&]<class To>(To) -> Loop {
    // Between integers the sign makes no difference to the bits.
    if constexpr (std::is_floating_point_v<From>) {
      if (!is_unsigned(to)) return convert_loop<From, std::make_signed_t<To>>;
    }
    return convert_loop<From, To>;
  });
}

/// Short rows are common, and a call for each would cost more than its bytes.
void copy_bytes(const std::byte* source, std::byte* target, int64_t count) {
  constexpr int64_t kPiece = 32;
  if (count > 8 * kPiece || count % kPiece != 0) {
    std::memmove(target, source, count);
    return;
  }
  for (int64_t i = 0; i < count; i += kPiece) {
    std::array<std::byte, kPiece> piece;
    std::memcpy(&piece, source + i, kPiece);
    std::memcpy(target + i, &piece, kPiece);
  }
}

template <class T>
void copy_elements(int64_t rows, int64_t columns, Strided source, Strided target) {
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = reinterpret_cast<const T*>(source.data) + r * source.row_stride;
    T* to = reinterpret_cast<T*>(target.data) + r * target.row_stride;
    for (int64_t i = 0; i < columns; ++i) {
      std::memcpy(to + i * target.column_stride, from + i * source.column_stride, sizeof(T));
    }
  }
}

/// Three rows, such as an image's colours, into neighbouring bytes.
void interleave_bytes(int64_t columns, Strided source, Strided target) {
  const std::byte* from = source.data;
  std::byte* to = target.data;
  for (int64_t i = 0; i < columns; ++i, from += source.column_stride, to += target.column_stride) {
    to[0] = from[0];
    to[1] = from[source.row_stride];
    to[2] = from[2 * source.row_stride];
  }
}

}  // namespace

Loop conversion_loop(const Simd& simd, DType from, DType to) {
  if (const Loop vector = simd.elementwise.for_conversion(from, to)) return vector;
  if (is_narrow_float(from) || is_narrow_float(to)) return narrow_float_loop;
  switch (from) {
    case DType::boolean:
      return byte_to_bool_loop;  // A caller's true may be any byte but zero.
    case DType::i8:
      return convert_loop<int8_t, int32_t>;
    case DType::u8:
      return convert_loop<uint8_t, int32_t>;
    case DType::i16:
      return convert_loop<int16_t, int32_t>;
    case DType::u16:
      return convert_loop<uint16_t, int32_t>;
    case DType::u32:
      return convert_loop<uint32_t, uint64_t>;
    default:
      return with_carrier(from, [&]<class From>(From) { return from_carrier<From>(to); });
  }
}

void copy_block(const Simd& simd, int64_t width, int64_t rows, int64_t columns, Strided source, Strided target) {
  const auto floats = [](std::byte* data) { return reinterpret_cast<float*>(data); };
  if (source.column_stride == 1 && target.column_stride == 1 && columns > 3) {
    if (source.row_stride == columns && target.row_stride == columns) {
      columns *= rows;
      rows = 1;
    }
    for (int64_t r = 0; r < rows; ++r) {
      copy_bytes(source.data + r * source.row_stride * width, target.data + r * target.row_stride * width,
                 columns * width);
    }
  } else if (width == 4 && rows >= 3 && source.column_stride == 1 && target.row_stride == 1) {
    simd.elementwise.transpose(floats(source.data), source.row_stride, floats(target.data), target.column_stride, rows,
                               columns);
  } else if (width == 4 && columns >= 3 && source.row_stride == 1 && target.column_stride == 1) {
    simd.elementwise.transpose(floats(source.data), source.column_stride, floats(target.data), target.row_stride,
                               columns, rows);  // NOLINT(readability-suspicious-call-argument)
  } else {
    if (columns < 8 && rows > columns) {
      std::swap(rows, columns);
      std::swap(source.row_stride, source.column_stride);
      std::swap(target.row_stride, target.column_stride);
    }
    if (width == 1 && rows == 3 && target.row_stride == 1) return interleave_bytes(columns, source, target);
    with_width(width, [&]<class T>(T) { copy_elements<T>(rows, columns, source, target); });
  }
}

}  // namespace camshaft::core::cpu
