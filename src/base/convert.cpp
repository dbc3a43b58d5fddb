// Conversion between element types, through blocks of double or int64.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/error.h"
#include "base/numeric.h"

namespace camshaft::core {
namespace {

/// A binary floating-point format narrower than FP32.
class NarrowFloat {
 public:
  explicit NarrowFloat(DType t)
      : bits_(8 * static_cast<int>(size_of(t))),
        mantissa_(t == DType::f16      ? 10
                  : t == DType::bf16   ? 7
                  : t == DType::f8e4m3 ? 3
                                       : 2),
        least_exponent_(2 - (1 << (bits_ - 2 - mantissa_))),
        largest_(largest(t)),
        largest_code_(magnitude_code(largest_)),
        has_infinity_(t != DType::f8e4m3) {}

  unsigned encode(double value) const {
    const unsigned sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return sign | (sign_bit() - 1);
    const unsigned limit = bits_ == 8 ? largest_code_ : largest_code_ + 1;
    return sign | std::min(limit, magnitude_code(std::min(std::abs(value), 2 * largest_)));
  }

  double decode(unsigned code) const {
    const unsigned magnitude = code & (sign_bit() - 1);
    double value = has_infinity_ && magnitude == largest_code_ + 1 ? INFINITY : NAN;
    if (magnitude <= largest_code_) {
      const int step = std::max(static_cast<int>(magnitude >> mantissa_) - 1, 0);
      value = std::ldexp(magnitude - (step << mantissa_), step + least_exponent_ - mantissa_);
    }
    return magnitude != code ? -value : value;
  }

 private:
  unsigned sign_bit() const { return 1U << (bits_ - 1); }
  // A mantissa that rounds up carries into the exponent by itself.
  unsigned magnitude_code(double value) const {
    const int exponent = std::max(std::ilogb(value), least_exponent_);
    return ((exponent - least_exponent_) << mantissa_) + std::lrint(std::ldexp(value, mantissa_ - exponent));
  }

  int bits_, mantissa_, least_exponent_;
  double largest_;
  unsigned largest_code_;
  bool has_infinity_;
};

/// Calls `use` with `data` as a pointer to the storage of `t`'s elements.
template <class Use>
void with_storage(DType t, void* data, const Use& use) {
  if (t == DType::f32) return use(static_cast<float*>(data));
  if (t == DType::f64) return use(static_cast<double*>(data));
  const bool is_signed = is_integer(t) && !is_unsigned(t);
  switch (size_of(t)) {
    case 1:
      return is_signed ? use(static_cast<int8_t*>(data)) : use(static_cast<uint8_t*>(data));
    case 2:
      return is_signed ? use(static_cast<int16_t*>(data)) : use(static_cast<uint16_t*>(data));
    case 4:
      return is_signed ? use(static_cast<int32_t*>(data)) : use(static_cast<uint32_t*>(data));
    default:
      return is_signed ? use(static_cast<int64_t*>(data)) : use(static_cast<uint64_t*>(data));
  }
}

template <class Wide>
void widen(DType from, void* source, Wide* target, size_t count) {
  with_storage(from, source, [&](const auto* elements) { std::copy_n(elements, count, target); });
  if (from == DType::boolean) std::transform(target, target + count, target, [](Wide x) { return x != 0; });
  if (!is_narrow_float(from)) return;
  const NarrowFloat format(from);
  std::transform(target, target + count, target, [&](Wide code) { return format.decode(static_cast<unsigned>(code)); });
}

template <class Wide>
void narrow(const Wide* source, DType to, void* target, size_t count) {
  with_storage(to, target, [&](auto* elements) { std::copy_n(source, count, elements); });
}

void convert_block(DType from, void* source, DType to, void* target, size_t count, double* reals, int64_t* integers) {
  if (!is_float(from) && !is_float(to)) {
    widen(from, source, integers, count);
    if (to == DType::boolean) std::transform(integers, integers + count, integers, [](int64_t x) { return x != 0; });
    return narrow(integers, to, target, count);
  }
  widen(from, source, reals, count);
  if (is_narrow_float(to)) {
    const NarrowFloat format(to);
    std::transform(reals, reals + count, integers, [&](double x) { return format.encode(x); });
  } else if (is_float(to)) {
    return narrow(reals, to, target, count);
  } else {
    std::transform(reals, reals + count, integers, [&](double x) { return truncate_to(to, x); });
  }
  narrow(integers, to, target, count);
}

#ifdef __x86_64__
__attribute__((target("avx,f16c"))) void convert_halves(bool to_half, const void* source, void* target, size_t eights) {
  for (size_t i = 0; i < eights; ++i) {
    if (to_half) {
      const __m256 singles = _mm256_loadu_ps(static_cast<const float*>(source) + 8 * i);
      _mm_storeu_si128(static_cast<__m128i*>(target) + i, _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT));
    } else {
      const __m128i halves = _mm_loadu_si128(static_cast<const __m128i*>(source) + i);
      _mm256_storeu_ps(static_cast<float*>(target) + 8 * i, _mm256_cvtph_ps(halves));
    }
  }
}
#endif

/// Returns how many leading elements it has converted.
size_t convert_quickly(DType from, const void* source, DType to, void* target, size_t count) {
  if (from == to) {
    std::memcpy(target, source, count * size_of(to));
    return count;
  }
  if (from == DType::f32 && to == DType::bf16) {
    const auto* singles = static_cast<const float*>(source);
    std::transform(singles, singles + count, static_cast<uint16_t*>(target), [](float x) {
      const auto bits = std::bit_cast<uint32_t>(x);
      return std::isnan(x) ? (bits >> 16) | 0x40 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    });
    return count;
  }
  if (from == DType::bf16 && to == DType::f32) {
    const auto* halves = static_cast<const uint16_t*>(source);
    std::transform(halves, halves + count, static_cast<float*>(target),
                   [](uint32_t x) { return std::bit_cast<float>(x << 16); });
    return count;
  }
#ifdef __x86_64__
  const bool to_half = from == DType::f32 && to == DType::f16;
  if ((to_half || (from == DType::f16 && to == DType::f32)) && __builtin_cpu_supports("avx2")) {
    convert_halves(to_half, source, target, count / 8);
    return count / 8 * 8;
  }
#endif
  return 0;
}

template <class Wide>
std::vector<Wide> elements_as(const Tensor& tensor, DType wide) {
  std::vector<Wide> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), wide, values.data(), values.size());
  return values;
}

void store_from(const Tensor& tensor, DType from, const void* values, size_t count) {
  if (static_cast<int64_t>(count) != tensor.size()) fail("{} values cannot fill {}", count, to_string(tensor.shape()));
  convert(from, values, tensor.dtype(), tensor.data(), count);
}

}  // namespace

double round_to(DType t, double value) {
  if (!is_narrow_float(t)) return t == DType::f32 ? static_cast<float>(value) : value;
  const NarrowFloat format(t);
  return format.decode(format.encode(value));
}

void convert(DType from, const void* source, DType to, void* target, size_t count) {
  if (count == 0) return;
  constexpr size_t kBlock = 512;
  std::array<double, kBlock> reals;
  std::array<int64_t, kBlock> integers;
  auto* source_bytes = static_cast<char*>(const_cast<void*>(source));
  for (size_t i = convert_quickly(from, source, to, target, count); i < count; i += kBlock) {
    convert_block(from, source_bytes + i * size_of(from), to, static_cast<char*>(target) + i * size_of(to),
                  std::min(kBlock, count - i), reals.data(), integers.data());
  }
}

Tensor convert(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  Tensor result(to, tensor.shape());
  convert(tensor.dtype(), tensor.data(), to, result.data(), tensor.size());
  return result;
}

std::vector<double> to_doubles(const Tensor& tensor) { return elements_as<double>(tensor, DType::f64); }
Ints to_ints(const Tensor& tensor) { return elements_as<int64_t>(tensor, DType::i64); }

void store(const Tensor& tensor, std::span<const double> values) {
  store_from(tensor, DType::f64, values.data(), values.size());
}

void store(const Tensor& tensor, std::span<const int64_t> values) {
  store_from(tensor, DType::i64, values.data(), values.size());
}

Tensor tensor_of_doubles(DType dtype, Ints shape, std::span<const double> values) {
  Tensor tensor(dtype, std::move(shape));
  store(tensor, values);
  return tensor;
}

Tensor tensor_of_ints(DType dtype, Ints shape, std::span<const int64_t> values) {
  Tensor tensor(dtype, std::move(shape));
  store(tensor, values);
  return tensor;
}

}  // namespace camshaft::core
