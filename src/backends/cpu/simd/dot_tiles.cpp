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
///
/// The signed form first subtracts a centre from all the bytes that it gathers, so it also suits those with a zero
/// point. The sums then start at the centre times the columns' sums of weights.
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
    int32_t centre;      ///< The same in all rows.
  };

  static HWY_INLINE const Header& header_of(const void* row, const Tile& tile) {
    return *reinterpret_cast<const Header*>(static_cast<const float*>(row) + padded_k_size(tile.k_size));
  }

  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    V products;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"((kSigned ? weights : x).raw), "v"((kSigned ? x : weights).raw), "v"(hn::Set(di, 0x10001).raw));
    return sum;
  }

  template <int kVectors>
  static HWY_INLINE void start(const Tile& tile, V (&sums)[kVectors]) {
    const int32_t centre = kSigned ? header_of(tile.a[0], tile).centre : 0;
    if (centre == 0) return;
    const auto* b = static_cast<const float*>(tile.b);
    for (int64_t k = 0; k < tile.k_size; ++k, b += kVectors * kLanes) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = multiply_add(ones(), load(b + v * kLanes), sums[v]);
    }
    CAMSHAFT_UNROLL for (V& sum : sums) sum = as_reals(as_integers(sum) * hn::Set(di, centre));
  }

  template <int kVectors>
  static HWY_INLINE void complete_row(const float* row, const Tile& tile, V (&sums)[kVectors]) {
    const Header* header = &header_of(row, tile);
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

  static HWY_INLINE V ones() { return as_reals(hn::Set(di, 0x01010101)); }

  /// Calls `visit` with the number of each lane that is not zero.
  template <class Visit>
  static HWY_INLINE void for_each_set(I flags, const Visit& visit) {
    uint8_t bytes[8] = {};
    hn::StoreMaskBits(di, flags != hn::Zero(di), bytes);
    for (unsigned lanes = bytes[0] | bytes[1] << 8; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
  }

  /// The row's bytes are `lowered` below the true ones, and `centre` is at most 64 in magnitude.
  static HWY_INLINE void guard(float* row, int64_t k_size, int32_t lowered, int32_t centre) {
    constexpr hn::ScalableTag<int8_t> db;
    constexpr hn::ScalableTag<int16_t> dh;
    const int64_t padded = padded_k_size(k_size);
    auto* header = reinterpret_cast<Header*>(row + padded);
    auto* halves = reinterpret_cast<Half*>(header + 1);
    int32_t count = 0;
    V total = hn::Zero(df);
    for (int64_t step = 0; step < k_size; step += kLanes) {
      V x = load(row + step);
      I excess = hn::Zero(di);  // What a byte cannot hold once the centre is off.
      if (kSigned) total = multiply_add(x, ones(), total);
      if (kSigned && centre != 0) {
        const auto bytes = hn::BitCast(db, x), centres = hn::Set(db, static_cast<int8_t>(centre));
        const auto centred = hn::SaturatedSub(bytes, centres);
        excess = hn::BitCast(di, bytes - centres - centred);
        x = hn::BitCast(df, centred);
        store(x, row + step);
      }
      // Products of opposite signs partly cancel, so the pair's sum is what counts.
      hn::Vec<decltype(dh)> pairs;
      asm("vpmaddubsw %2, %1, %0" : "=v"(pairs.raw) : "v"((kSigned ? ones() : x).raw), "v"((kSigned ? x : ones()).raw));
      const auto is_large = kSigned ? hn::Abs(pairs) > hn::Set(dh, 128) : pairs > hn::Set(dh, 256);
      const I large = hn::BitCast(di, hn::VecFromMask(dh, is_large));
      if (HWY_LIKELY(hn::AllTrue(di, hn::Or(large, excess) == hn::Zero(di)))) continue;
      for_each_set(large, [&](int lane) HWY_ATTR CAMSHAFT_INLINE {
        halves[count++] = {static_cast<int32_t>(step + lane), take_half(row[step + lane])};
      });
      float words[kLanes];
      store(as_reals(excess), words);
      for_each_set(excess, [&](int lane) HWY_ATTR CAMSHAFT_INLINE {
        halves[count++] = {static_cast<int32_t>(step + lane), words[lane]};
      });
    }
    const int64_t sum = hn::GetLane(hn::SumOfLanes(di, as_integers(total))) + 4 * k_size * lowered;
    *header = {count, static_cast<int32_t>(-128 * sum), lowered + centre};
  }

  /// Where the signed bytes of the gathered rows mostly lie, judged by a few. Any answer gives the same sums.
  static int32_t find_centre(const Gathering& rows) {
    constexpr int32_t kSamples = 32, kLeast = 16, kMost = 64;
    const int64_t bytes = 4 * rows.taps * rows.k_size;
    int32_t sum = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      sum += reinterpret_cast<const int8_t*>(rows.target + i * rows.rows / kSamples * rows.pitch)[i * bytes / kSamples];
    }
    const int32_t mean = sum / kSamples;
    return mean > -kLeast && mean < kLeast ? 0 : HWY_MAX(-kMost, HWY_MIN(mean, kMost));
  }

  static HWY_INLINE float take_half(float& word) {
    const auto bytes = std::bit_cast<uint32_t>(word), signs = kSigned ? bytes & 0x80808080 : 0;
    const uint32_t half = (bytes >> 1 & 0x7F7F7F7F) | signs;
    // The rest is the half plus the lowest bit. The signs are kept out of the sum, so that no carry leaves a byte.
    word = std::bit_cast<float>(((half ^ signs) + (bytes & 0x01010101)) ^ signs);
    return std::bit_cast<float>(half);
  }

  /// With `kLowered`, it makes unsigned bytes signed.
  template <bool kLowered>
  static void gather(const Gathering& rows) {
    gather_rows(rows, as_reals(hn::Set(di, kLowered ? ~0x7f7f7f7f : 0)));
    const int32_t centre = kSigned ? find_centre(rows) : 0;
    const int64_t k_size = rows.taps * rows.k_size;
    for (int64_t r = 0; r < rows.rows; ++r) guard(rows.target + r * rows.pitch, k_size, kLowered ? 128 : 0, centre);
  }
};

template <bool kSigned, bool kLowered = false>
constexpr TileLoops kGuardedLoops = [] {
  TileLoops loops = kTileLoops<GuardedByteDot<kSigned>>;
  loops.gather = GuardedByteDot<kSigned>::template gather<kLowered>;
  loops.gathered_copies = kSigned ? 5 : 3;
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
