// Exact products of 8-bit integers on x86, where each 4-byte element holds several steps of the depth.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integer_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
namespace {

struct Integers {
  static constexpr bool kClamps = false;
  static constexpr int kSpareRegisters = 1;
  static HWY_INLINE V spread(float x) { return splat(x); }
  static HWY_INLINE V add(V a, V b) { return hn::BitCast(df, hn::BitCast(di, a) + hn::BitCast(di, b)); }
};

// These are in assembly since Highway 1.0 has no dot products, and compilers spill sums around the intrinsics.
struct Pairs : Integers {
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    V products;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

#if HWY_TARGET == HWY_AVX3
struct Quads : Integers {
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

struct RaisedQuads : Quads {
  static HWY_INLINE V spread(float x) { return hn::Xor(splat(x), hn::BitCast(df, hn::Set(di, ~0x7f7f7f7f))); }
};
#endif

}  // namespace
#endif

#if HWY_TARGET == HWY_AVX3
extern const IntegerLoops integer_loops = {&kTileLoops<Pairs>, &kTileLoops<Quads>, &kTileLoops<RaisedQuads>};
#elif HWY_TARGET == HWY_AVX2
extern const IntegerLoops integer_loops = {&kTileLoops<Pairs>};
#else
extern const IntegerLoops integer_loops = {};
#endif

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
