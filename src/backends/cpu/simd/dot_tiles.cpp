// GEMM microkernels on x86's dot-product instructions, for which each 4-byte word holds two or four values along K.
// They are in assembly since Highway 1.0 lacks them, and compilers spill sums around the intrinsics.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dot_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/amx-inl.h"
#include "backends/cpu/simd/guarded-inl.h"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

struct Int16Dot : Integers {
  static constexpr int kSpareRegisters = 1;
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    V products;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

struct VnniDot : Integers {
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#endif
    return sum;
  }
};

struct VnniInt16Dot : Integers {
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#endif
    return sum;
  }
};

/// VNNI wants unsigned activations, so this adds 128 to signed ones. The epilogue takes the excess off again.
struct SignedVnniDot : VnniDot {
  static constexpr int kSpareRegisters = 1;
  static HWY_INLINE V spread(float x) { return hn::Xor(splat(x), as_reals(hn::Set(di, ~0x7f7f7f7f))); }
};

/// Adds 128 to each byte as it gathers them.
void gather_raised(const Gathering& rows) { gather_rows(rows, as_reals(hn::Set(di, ~0x7f7f7f7f))); }

constexpr TileLoops kGatheredVnniLoops = [] {
  TileLoops loops = kTileLoops<VnniDot>;
  loops.gather = gather_raised;
  loops.gathered_copies = 1;
  return loops;
}();

#if HWY_TARGET == HWY_AVX3
struct Bf16Dot : Reals {
  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};
#endif

}  // namespace

extern const WinogradLoops integer_winograd_loops;
extern const DotLoops dot_loops = {
    .pairs = &kTileLoops<Int16Dot>,
    .vnni_pairs = &kTileLoops<VnniInt16Dot>,
    .pair_winograd = &integer_winograd_loops,
    .guarded = {&kGuardedLoops<false>, &kGuardedLoops<true>},
    .centred = &kGuardedLoops<true, true>,
    .vnni = {&kTileLoops<VnniDot>, &kTileLoops<SignedVnniDot>},
    .vnni_gathered = &kGatheredVnniLoops,
#if HWY_TARGET == HWY_AVX3
    .halves = &kTileLoops<Bf16Dot>,
    .amx = {&kAmxLoops<uint8_t>, &kAmxLoops<int8_t>},
    .amx_halves = &kAmxLoops<uint16_t>,
#endif
};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
#else
namespace camshaft::core::cpu::portable {
extern const DotLoops dot_loops = {};
}
#endif
