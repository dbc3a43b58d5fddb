// Loads and stores of one FP32 vector's worth of narrower elements. `uint16_t` stands for BF16.
#if defined(CAMSHAFT_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_CONVERT_INL_H
#undef CAMSHAFT_CONVERT_INL_H
#else
#define CAMSHAFT_CONVERT_INL_H
#endif

#include <limits>

#include "backends/cpu/simd/vector-inl.h"
#include "base/numeric.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

template <class T>
constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;

struct Fp16 {
  uint16_t bits;
};

// Highway's own conversions of FP16 mishandle infinities and NaN where it lacks an instruction.
HWY_INLINE V load_halves(const Fp16* source) {
#if HWY_TARGET == HWY_AVX3
  return V{_mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)))};
#elif HWY_TARGET == HWY_AVX2
  return V{_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)))};
#else
  float singles[kLanes];
  convert(DType::f16, source, DType::f32, singles, kLanes);
  return load(singles);
#endif
}

HWY_INLINE void store_halves(V x, Fp16* target, int64_t count = kLanes) {
  Fp16 halves[kLanes];
#if HWY_TARGET == HWY_AVX3
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(halves),
                      _mm512_maskz_cvtps_ph(0xFFFF, x.raw, _MM_FROUND_TO_NEAREST_INT));
#elif HWY_TARGET == HWY_AVX2
  _mm_storeu_si128(reinterpret_cast<__m128i*>(halves), _mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT));
#else
  float singles[kLanes];
  store(x, singles);
  convert(DType::f32, singles, DType::f16, halves, kLanes);
#endif
  if (HWY_LIKELY(count == kLanes)) {
    __builtin_memcpy(target, halves, sizeof(halves));
  } else {
    __builtin_memcpy(target, halves, count * sizeof(Fp16));
  }
}

template <class T>
HWY_INLINE V load_as_float(const T* source) {
  if constexpr (std::is_same_v<T, float>) {
    return load(source);
  } else if constexpr (std::is_same_v<T, Fp16>) {
    return load_halves(source);
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return hn::ConvertTo(df, hn::LoadU(di, source));
  } else if constexpr (std::is_same_v<T, uint16_t>) {
    return as_reals(hn::ShiftLeft<16>(hn::PromoteTo(di, hn::LoadU(kNarrow<T>, source))));
  } else {
    return hn::ConvertTo(df, hn::PromoteTo(di, hn::LoadU(kNarrow<T>, source)));
  }
}

/// The first `count` elements, then zeros.
template <class T>
HWY_INLINE V load_as_float(const T* source, int64_t count) {
  if constexpr (std::is_same_v<T, float>) return load_first(source, count);
  if (HWY_LIKELY(count == kLanes)) return load_as_float(source);
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(T) == 1) {
    const hn::Vec<decltype(kNarrow<T>)> bytes{_mm_maskz_loadu_epi8((1U << count) - 1, source)};
    return hn::ConvertTo(df, hn::PromoteTo(di, bytes));
  }
#endif
  T padded[kLanes] = {};
  __builtin_memcpy(padded, source, count * sizeof(T));
  return load_as_float(padded);
}

/// The nearest BF16 is in the upper half of each lane.
HWY_INLINE I upper_halves_rounded(V x) {
  const I bits = as_integers(x), is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 1));
  const I quiet = hn::Or(bits, hn::Set(di, 0x400000));
  return hn::IfThenElse(hn::RebindMask(di, x == x), bits + is_odd + hn::Set(di, 0x7FFF), quiet);
}

/// Within the range of the byte `T`, with zero for NaN.
template <class T>
HWY_INLINE V bounded(V x) {
  // x86 takes the second operand where the first is NaN.
  if (!HWY_ARCH_X86 || std::is_signed_v<T>) x = hn::IfThenElseZero(x == x, x);
  return hn::Min(hn::Max(x, splat(std::numeric_limits<T>::min())), splat(std::numeric_limits<T>::max()));
}

/// Of values that int32 can hold. Highway's conversions would check the range again.
HWY_INLINE I nearest(V x) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

/// What a cast to `T` gives, as int32. `kNearest` rounds first.
template <class T, bool kNearest = false>
HWY_INLINE I narrowed(V x) {
  if constexpr (std::is_same_v<T, uint16_t>) {
    return hn::BitCast(di,
                       hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<decltype(di)>(), upper_halves_rounded(x))));
  } else {
    if (kNearest) return nearest(bounded<T>(x));
#if HWY_TARGET == HWY_AVX3
    return I{_mm512_cvttps_epi32(bounded<T>(x).raw)};
#elif HWY_TARGET == HWY_AVX2
    return I{_mm256_cvttps_epi32(bounded<T>(x).raw)};
#else
    return hn::ConvertTo(di, bounded<T>(x));
#endif
  }
}

/// Stores the first `count` lanes, which `T` can hold.
template <class T>
HWY_INLINE void store_narrow(I x, T* target, int64_t count = kLanes) {
#if HWY_TARGET == HWY_AVX3
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if (sizeof(T) == 1) {
    _mm_mask_storeu_epi8(target, mask, _mm512_cvtepi32_epi8(x.raw));
  } else {
    _mm256_mask_storeu_epi16(target, mask, _mm512_cvtepi32_epi16(x.raw));
  }
#else
  if (HWY_LIKELY(count == kLanes)) return hn::StoreU(hn::DemoteTo(kNarrow<T>, x), kNarrow<T>, target);
  T padded[kLanes];
  hn::StoreU(hn::DemoteTo(kNarrow<T>, x), kNarrow<T>, padded);
  __builtin_memcpy(target, padded, count * sizeof(T));
#endif
}

/// The same for four whole vectors.
template <class T>
HWY_INLINE void store_narrow(const I (&x)[4], T* target) {
  // x86 packs within each 128 bits, so one permutation at the end serves all four.
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(T) == 1) {
    const __m512i low = _mm512_packs_epi32(x[0].raw, x[1].raw), high = _mm512_packs_epi32(x[2].raw, x[3].raw);
    const __m512i bytes = std::is_signed_v<T> ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_storeu_si512(target, _mm512_permutexvar_epi32(order, bytes));
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(T) == 1) {
    const __m256i low = _mm256_packs_epi32(x[0].raw, x[1].raw), high = _mm256_packs_epi32(x[2].raw, x[3].raw);
    const __m256i bytes = std::is_signed_v<T> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), _mm256_permutevar8x32_epi32(bytes, order));
  }
#endif
  CAMSHAFT_UNROLL for (int v = 0; v < 4; ++v) store_narrow(x[v], target + v * kLanes);
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();

#endif
