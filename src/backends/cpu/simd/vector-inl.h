// The FP32 vector of the instruction set being compiled. Like Highway's own headers, it is included once for each.
#if defined(CAMSHAFT_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_VECTOR_INL_H
#undef CAMSHAFT_VECTOR_INL_H
#else
#define CAMSHAFT_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include "backends/cpu/simd/simd.h"

#undef CAMSHAFT_ISA
#if HWY_TARGET == HWY_AVX3
#define CAMSHAFT_ISA avx512
#elif HWY_TARGET == HWY_AVX2
#define CAMSHAFT_ISA avx2
#else
#define CAMSHAFT_ISA portable
#endif

// For loops over arrays of vectors, which stay in registers only once unrolled.
#define CAMSHAFT_UNROLL _Pragma("GCC unroll 32")
// The same goes for lambdas that use them.
#define CAMSHAFT_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> di;
using V = hn::Vec<hn::ScalableTag<float>>;
using I = hn::Vec<hn::ScalableTag<int32_t>>;
constexpr int64_t kLanes = hn::MaxLanes(df);
constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

/// Hides a value's history from the compiler, which would otherwise precompute its multiples and then spill them.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

HWY_INLINE V splat(float x) { return hn::Set(df, x); }
HWY_INLINE V load(const float* p) { return hn::LoadU(df, p); }
HWY_INLINE void store(V v, float* p) { hn::StoreU(v, df, p); }
HWY_INLINE I as_integers(V v) { return hn::BitCast(di, v); }
HWY_INLINE V as_reals(I v) { return hn::BitCast(df, v); }
HWY_INLINE float sum_of(V v) { return hn::GetLane(hn::SumOfLanes(df, v)); }

/// The first `count` elements, then zeros.
HWY_INLINE V load_first(const float* p, int64_t count) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(df, count), df, p);
#else
  const float lanes[4] = {p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, count > 3 ? p[3] : 0};
  return load(lanes);
#endif
}

HWY_INLINE void store_first(V v, float* p, int64_t count) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  hn::BlendedStore(v, hn::FirstN(df, count), df, p);
#else
  float lanes[4];
  store(v, lanes);
  __builtin_memcpy(p, lanes, count * sizeof(float));
#endif
}

// These two give `x` where it is NaN, as x86 does by returning its second operand.
HWY_INLINE V at_least(V x, V low) { return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x); }
HWY_INLINE V at_most(V x, V high) { return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x); }

// And these give NaN where either is.
HWY_INLINE V maximum(V a, V b) { return hn::IfThenElse(b == b, at_least(a, b), b); }
HWY_INLINE V minimum(V a, V b) { return hn::IfThenElse(b == b, at_most(a, b), b); }

/// Where Highway has no instruction for it, it loses the sign of a zero.
HWY_INLINE V round_to_even(V x) { return kLanes > 4 ? hn::Round(x) : hn::CopySign(hn::Round(x), x); }

/// The arithmetic of FP32 sums.
struct Reals {
  static constexpr bool kClamps = true;
  static constexpr int kSpareRegisters = 0;
  static HWY_INLINE V spread(float x) { return splat(x); }
  static HWY_INLINE V add(V a, V b) { return a + b; }
  static HWY_INLINE V multiply_add(V x, V weights, V sum) { return hn::MulAdd(x, weights, sum); }
};

/// The arithmetic of int32 sums, which are held as the bits of float vectors.
struct Integers {
  static constexpr bool kClamps = false;
  static constexpr int kSpareRegisters = 0;
  static HWY_INLINE V spread(float x) { return splat(x); }
  static HWY_INLINE V add(V a, V b) { return as_reals(as_integers(a) + as_integers(b)); }
};

/// Applies `tile_epilogue` to `kRows` rows of `kVectors` vectors, the first of which is at (`row`, `column`).
template <class Arithmetic = Reals, int kRows, int kVectors>
HWY_INLINE void apply(const TileEpilogue& tile_epilogue, int64_t row, int64_t column, V (&sums)[kRows][kVectors]) {
  if (tile_epilogue.bias != nullptr) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V bias = load(tile_epilogue.bias + column + v * kLanes);
      CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = Arithmetic::add(sums[r][v], bias);
    }
  }
  if (tile_epilogue.residual != nullptr) {
    const float* residual = tile_epilogue.residual + row * tile_epilogue.residual_pitch + column;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, residual += tile_epilogue.residual_pitch) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Arithmetic::add(sums[r][v], load(residual + v * kLanes));
      }
    }
  }
  if (Arithmetic::kClamps && tile_epilogue.clamps_below) {
    const V low = splat(tile_epilogue.low);
    CAMSHAFT_UNROLL for (auto& line : sums) { CAMSHAFT_UNROLL for (V& sum : line) sum = at_least(sum, low); }
  }
  if (Arithmetic::kClamps && tile_epilogue.clamps_above) {
    const V high = splat(tile_epilogue.high);
    CAMSHAFT_UNROLL for (auto& line : sums) { CAMSHAFT_UNROLL for (V& sum : line) sum = at_most(sum, high); }
  }
}

/// Applies the epilogue to the first `count` of `kRows` vectors, and stores them. `out` is at row 0 and column 0.
template <int kRows>
HWY_INLINE void finish_and_store(const TileEpilogue& tile_epilogue, int64_t row, int64_t column, V (&sums)[kRows][1],
                                 int64_t count, float* out, int64_t pitch) {
  out += row * pitch + column;
  if (HWY_LIKELY(count == kRows)) {
    apply(tile_epilogue, row, column, sums);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) store(sums[r][0], out + r * pitch);
    return;
  }
  CAMSHAFT_UNROLL for (int r = 0; r < kRows - 1; ++r) {
    if (r >= count) break;
    V one[1][1] = {{sums[r][0]}};
    apply(tile_epilogue, row + r, column, one);
    store(one[0][0], out + r * pitch);
  }
}

/// Applies `tile_epilogue` to the first `count` lanes of one vector.
template <class Arithmetic>
HWY_INLINE V apply_first(const TileEpilogue& tile_epilogue, int64_t row, int64_t column, V sum, int64_t count) {
  if (tile_epilogue.bias != nullptr) sum = Arithmetic::add(sum, load_first(tile_epilogue.bias + column, count));
  if (tile_epilogue.residual != nullptr) {
    sum = Arithmetic::add(sum, load_first(tile_epilogue.residual + row * tile_epilogue.residual_pitch + column, count));
  }
  if (tile_epilogue.clamps_below) sum = at_least(sum, splat(tile_epilogue.low));
  return tile_epilogue.clamps_above ? at_most(sum, splat(tile_epilogue.high)) : sum;
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();

#endif
