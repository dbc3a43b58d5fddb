// What the streaming loops share.
#if defined(CAMSHAFT_STREAMING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_STREAMING_INL_H
#undef CAMSHAFT_STREAMING_INL_H
#else
#define CAMSHAFT_STREAMING_INL_H
#endif

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/streaming/streaming.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int16_t> kShorts;
constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;
/// How far ahead of its loads a loop fetches. The processor's own fetching stops at each page.
constexpr int64_t kFetchAhead = 4096;

HWY_INLINE I load_words(const void* source) {
  return hn::BitCast(di, hn::LoadU(kBytes, static_cast<const uint8_t*>(source)));
}

/// The sum of each lane's two products of 16-bit integers.
HWY_INLINE I pair_products(I a, I b) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_madd_epi16(a.raw, b.raw)};
#elif HWY_ARCH_X86
  return I{_mm_madd_epi16(a.raw, b.raw)};
#else
  const auto low = [](I x) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(x)); };
  return low(a) * low(b) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b);
#endif
}

/// The sum of a vector's 128-bit blocks.
template <size_t kCount>
HWY_INLINE auto fold_blocks(hn::Vec<hn::FixedTag<float, kCount>> x) {
  if constexpr (kCount == 4) {
    return x;
  } else {
    constexpr hn::FixedTag<float, kCount / 2> kHalf;
    return fold_blocks<kCount / 2>(hn::LowerHalf(kHalf, x) + hn::UpperHalf(kHalf, x));
  }
}

/// Stores the sum of each of four vectors.
HWY_INLINE void store_four_sums(const V (&sums)[4], float* out) {
  const auto interleaved = [](V a, V b) CAMSHAFT_INLINE {
    return hn::InterleaveLower(df, a, b) + hn::InterleaveUpper(df, a, b);
  };
  const V all = interleaved(interleaved(sums[0], sums[2]), interleaved(sums[1], sums[3]));
  hn::StoreU(fold_blocks<kLanes>(all), hn::FixedTag<float, 4>(), out);
}

/// Rounds a row to steps whose two signed bytes do not overflow.
HWY_INLINE void round_units(const Packing& packing, const float* x, Rounded out) {
  constexpr float kMostSteps = 127 * 256 + 127;
  constexpr float kLeastRange = 0x1p-110F;
  const int64_t unit = packing.unit;
  for (const float* end = x + packing.depth; x < end; x += unit, out.steps += unit) {
    // As integers, magnitudes keep their order, and NaN is the largest.
    I most = as_integers(splat(kLeastRange));
    for (int64_t k = 0; k < unit; k += kLanes) most = hn::Max(most, as_integers(hn::Abs(load(x + k))));
    const V range = as_reals(hn::MaxOfLanes(di, most));
    const V factor = splat(kMostSteps) / range;
    for (int64_t k = 0; k < unit; k += kLanes)
      hn::StoreU(hn::DemoteTo(kNarrow<int16_t>, hn::NearestInt(load(x + k) * factor)), kNarrow<int16_t>, out.steps + k);
    *out.scales++ = hn::GetLane(range * splat(1 / kMostSteps) + (range - range));
  }
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();

#endif
