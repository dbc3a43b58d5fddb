// GEMM microkernels on x86's dot-product instructions, for which each 4-byte word holds two or four values along K.
// They are in assembly since Highway 1.0 lacks them, and compilers spill sums around the intrinsics.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dot_tiles.cpp"
#include <hwy/foreach_target.h>

#include <bit>

#include "backends/cpu/simd/amx-inl.h"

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

/// INT8 without VNNI. `vpmaddubsw` sums two neighbouring products in int16, with saturation. It cannot saturate if the
/// two activations' magnitudes add up to at most half their type's range, as nearly all do. A word with a larger pair
/// is split in two halves: one stays in the row, and the other is listed after it and multiplied separately.
template <bool kSigned>
struct GuardedByteDot : Integers {
  static constexpr int kSpareRegisters = 2;

  struct Half {
    int32_t step;
    float word;
  };
  /// It follows a gathered row, and the halves follow it.
  struct Header {
    int32_t halves;
    int32_t correction;  ///< For signed activations, whose weights are raised by 128.
  };

  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    V products;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"((kSigned ? weights : x).raw), "v"((kSigned ? x : weights).raw), "v"(hn::Set(di, 0x10001).raw));
    return sum;
  }

  template <int kVectors>
  static HWY_INLINE void complete_row(const float* row, const Tile& tile, V (&sums)[kVectors]) {
    const auto* header = reinterpret_cast<const Header*>(row + padded_k_size(tile.k_size));
    const auto* half = reinterpret_cast<const Half*>(header + 1);
    for (const Half* end = half + header->halves; half < end; ++half) {
      const float* b = static_cast<const float*>(tile.b) + half->step * (kVectors * kLanes);
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = multiply_add(splat(half->word), load(b + v * kLanes), sums[v]);
      }
    }
    if constexpr (kSigned) {
      CAMSHAFT_UNROLL for (V& sum : sums) sum = add(sum, as_reals(hn::Set(di, header->correction)));
    }
  }

  static HWY_INLINE void guard(float* row, int64_t k_size) {
    constexpr hn::ScalableTag<int16_t> dh;
    auto* header = reinterpret_cast<Header*>(row + k_size);
    auto* halves = reinterpret_cast<Half*>(header + 1);
    const V ones = as_reals(hn::Set(di, 0x01010101));
    int32_t count = 0;
    V total = hn::Zero(df);
    for (int64_t step = 0; step < k_size; step += kLanes) {
      const V x = load(row + step);
      if (kSigned) total = multiply_add(x, ones, total);
      // Products of opposite signs partly cancel, so the pair's sum is what counts.
      hn::Vec<decltype(dh)> pairs;
      asm("vpmaddubsw %2, %1, %0" : "=v"(pairs.raw) : "v"((kSigned ? ones : x).raw), "v"((kSigned ? x : ones).raw));
      const auto is_large = kSigned ? hn::Abs(pairs) > hn::Set(dh, 128) : pairs > hn::Set(dh, 256);
      if (HWY_LIKELY(hn::AllFalse(dh, is_large))) continue;
      uint8_t bytes[8] = {};
      hn::StoreMaskBits(di, hn::BitCast(di, hn::VecFromMask(dh, is_large)) != hn::Zero(di), bytes);
      for (unsigned lanes = bytes[0] | bytes[1] << 8; lanes != 0; lanes &= lanes - 1) {
        const int64_t at = step + __builtin_ctz(lanes);
        halves[count++] = {static_cast<int32_t>(at), take_half(row[at])};
      }
    }
    *header = {count, static_cast<int32_t>(-128U * hn::GetLane(hn::SumOfLanes(di, as_integers(total))))};
  }

  static HWY_INLINE float take_half(float& word) {
    const auto bytes = std::bit_cast<uint32_t>(word), signs = kSigned ? bytes & 0x80808080 : 0;
    const uint32_t half = (bytes >> 1 & 0x7F7F7F7F) | signs;
    // The rest is the half plus the lowest bit. The signs are kept out of the sum, so that no carry leaves a byte.
    word = std::bit_cast<float>(((half ^ signs) + (bytes & 0x01010101)) ^ signs);
    return std::bit_cast<float>(half);
  }

  static void gather(const Gathering& rows) {
    gather_rows(rows);
    const int64_t k_size = padded_k_size(rows.taps * rows.k_size);
    for (int64_t r = 0; r < rows.rows; ++r) guard(rows.target + r * rows.pitch, k_size);
  }
};

template <bool kSigned>
constexpr TileLoops kGuardedLoops = [] {
  TileLoops loops = kTileLoops<GuardedByteDot<kSigned>>;
  loops.gather = GuardedByteDot<kSigned>::gather;
  loops.gathered_copies = 3;
  loops.speed = 1.0 / 3;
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
