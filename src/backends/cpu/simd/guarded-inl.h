// Exact INT8 tiles without VNNI. `vpmaddubsw` sums two neighbouring products in int16, with saturation. It cannot
// saturate if the two activations add up to at most half their type's range, as nearly all do. A word with a larger
// pair is split in two halves: one stays in the row, and the other is listed after it and multiplied separately.
//  - Where even four activations mostly add up to no more, two steps are merged before their sums are widened. If they
//    add up to more, the second step's word is listed.
//  - The signed form first subtracts a centre from all the bytes that it gathers, so it also suits those with a zero
//    point. The sums then start at the centre times the columns' sums of weights.
#if defined(CAMSHAFT_GUARDED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_GUARDED_INL_H
#undef CAMSHAFT_GUARDED_INL_H
#else
#define CAMSHAFT_GUARDED_INL_H
#endif

#include <array>
#include <bit>
#include <utility>

#include "backends/cpu/simd/tiles-inl.h"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace guarded {

constexpr hn::ScalableTag<int8_t> db;
constexpr hn::ScalableTag<int16_t> dh;
using Pairs = hn::Vec<hn::ScalableTag<int16_t>>;

struct Listed {
  int32_t step;
  float word;
};

/// It follows a gathered row, and the listed words follow it.
struct Header {
  int32_t listed;
  int32_t correction;  ///< For signed activations, whose weights are raised by 128.
  int32_t centre;      ///< The first row gives these two for all.
  bool merges;
};

HWY_INLINE V ones() { return as_reals(hn::Set(di, 0x01010101)); }

template <bool kSigned>
HWY_INLINE Pairs multiply_pairs(V x, V weights) {
  Pairs sums;
  asm("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"((kSigned ? weights : x).raw), "v"((kSigned ? x : weights).raw));
  return sums;
}

HWY_INLINE V widen_and_add(Pairs pairs, V sum) {
  // In memory, it leaves a register free.
  alignas(64) static constexpr auto kOnes = [] {
    std::array<int32_t, kLanes> words;
    words.fill(0x10001);
    return words;
  }();
  asm("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "+v"(pairs.raw) : "m"(kOnes));
  return sum;
}

template <bool kSigned>
struct ByteDot : Integers {
  using Header = guarded::Header;
  static constexpr int kSpareRegisters = 4;

  static HWY_INLINE const Header& header_of(const void* row, const Tile& tile) {
    return *reinterpret_cast<const Header*>(static_cast<const float*>(row) + padded_k_size(tile.k_size));
  }
  static HWY_INLINE bool merges(const Tile& tile) { return header_of(tile.a[0], tile).merges; }

  static HWY_INLINE V multiply_add(V x, V weights, V sum) {
    V products;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"((kSigned ? weights : x).raw), "v"((kSigned ? x : weights).raw), "v"(hn::Set(di, 0x10001).raw));
    return sum;
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void add_merged(const float* (&a)[kRows], int64_t k, const float* b, V (&sums)[kRows][kVectors]) {
    V weights[2 * kVectors];
    CAMSHAFT_UNROLL for (int v = 0; v < 2 * kVectors; ++v) weights[v] = load(b + v * kLanes);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V first = splat(a[r][k]), second = splat(a[r][k + 1]);
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Pairs both =
            multiply_pairs<kSigned>(first, weights[v]) + multiply_pairs<kSigned>(second, weights[kVectors + v]);
        sums[r][v] = widen_and_add(both, sums[r][v]);
        // Otherwise the compiler does all the multiplications first, and spills.
        asm volatile("" : "+v"(sums[r][v].raw));
      }
    }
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
    const Header& header = header_of(row, tile);
    const auto* next = reinterpret_cast<const Listed*>(&header + 1);
    for (const Listed* end = next + header.listed; next < end; ++next) {
      const float* b = static_cast<const float*>(tile.b) + next->step * (kVectors * kLanes);
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = multiply_add(splat(next->word), load(b + v * kLanes), sums[v]);
      }
    }
    if constexpr (kSigned) {
      CAMSHAFT_UNROLL for (V& sum : sums) sum = add(sum, as_reals(hn::Set(di, header.correction)));
    }
  }
};

template <bool kSigned>
HWY_INLINE float take_half(float& word) {
  const auto bytes = std::bit_cast<uint32_t>(word), signs = kSigned ? bytes & 0x80808080 : 0;
  const uint32_t half = (bytes >> 1 & 0x7F7F7F7F) | signs;
  // The rest is the half plus the lowest bit. The signs are kept out of the sum, so that no carry leaves a byte.
  word = std::bit_cast<float>(((half ^ signs) + (bytes & 0x01010101)) ^ signs);
  return std::bit_cast<float>(half);
}

/// A bit for each lane that is not zero.
HWY_INLINE unsigned lanes_set(I flags) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(di, flags != hn::Zero(di), bytes);
  return bytes[0] | bytes[1] << 8;
}

HWY_INLINE I exceeding(Pairs sums, int16_t most) {
  return hn::BitCast(di, hn::VecFromMask(dh, sums > hn::Set(dh, most)));
}

/// The words whose own products could saturate. Those of opposite signs partly cancel, so the pair's sum is what
/// counts.
template <bool kSigned>
HWY_INLINE I large_words(V x) {
  const Pairs sums = multiply_pairs<kSigned>(x, ones());
  return kSigned ? exceeding(hn::Abs(sums), 128) : exceeding(sums, 256);
}

/// Both words of the merged steps that could overflow, which include the large words.
template <bool kSigned>
HWY_INLINE I crowded_words(V x) {
  const auto merged = [](Pairs sums)
                          HWY_ATTR { return sums + hn::BitCast(dh, hn::Shuffle2301(hn::BitCast(di, sums))); };
  const Pairs sums = merged(multiply_pairs<kSigned>(x, ones()));
  if (!kSigned) return exceeding(sums, 256);
  // This is twice the sum of the positive bytes, or of the negative ones if that is larger.
  const V magnitudes = hn::BitCast(df, hn::Abs(hn::BitCast(db, x)));
  return exceeding(hn::Abs(sums) + merged(multiply_pairs<false>(magnitudes, ones())), 256);
}

/// Returns how many words it lists. The row's bytes are `lowered` below the true ones, and `centre` is at most 64 in
/// magnitude.
template <bool kSigned>
HWY_INLINE int32_t guard(float* row, int64_t k_size, int32_t lowered, int32_t centre, bool merges) {
  auto* header = reinterpret_cast<Header*>(row + padded_k_size(k_size));
  auto* list = reinterpret_cast<Listed*>(header + 1);
  int32_t count = 0;
  V total = hn::Zero(df);
  for (int64_t step = 0; step < k_size; step += kLanes) {
    V x = load(row + step);
    I excess = hn::Zero(di);  // What a byte cannot hold once the centre is off.
    if (kSigned) total = ByteDot<kSigned>::multiply_add(x, ones(), total);
    if (kSigned && centre != 0) {
      const auto bytes = hn::BitCast(db, x), centres = hn::Set(db, static_cast<int8_t>(centre));
      const auto centred = hn::SaturatedSub(bytes, centres);
      excess = hn::BitCast(di, bytes - centres - centred);
      x = hn::BitCast(df, centred);
      store(x, row + step);
    }
    const I flagged = merges ? crowded_words<kSigned>(x) : large_words<kSigned>(x);
    if (HWY_LIKELY(lanes_set(hn::Or(flagged, excess)) == 0)) continue;
    const auto list_lanes = [&](unsigned lanes, const auto& take_word) HWY_ATTR CAMSHAFT_INLINE {
      for (; lanes != 0; lanes &= lanes - 1) {
        const int64_t at = step + __builtin_ctz(lanes);
        if (at < k_size) list[count++] = {static_cast<int32_t>(at), take_word(at)};
      }
    };
    float excesses[kLanes];
    store(as_reals(excess), excesses);
    list_lanes(lanes_set(excess), [&](int64_t at) { return excesses[at - step]; });
    list_lanes(lanes_set(large_words<kSigned>(x)), [&](int64_t at) HWY_ATTR { return take_half<kSigned>(row[at]); });
    if (merges) list_lanes(lanes_set(flagged) & 0xAAAA, [&](int64_t at) { return std::exchange(row[at], 0); });
  }
  const int64_t sum = hn::GetLane(hn::SumOfLanes(di, as_integers(total))) + 4 * k_size * lowered;
  *header = {count, static_cast<int32_t>(-128 * sum), lowered + centre, merges};
  return count;
}

/// Where the signed bytes of the gathered rows mostly lie, judged by a few. Any answer gives the same sums.
inline int32_t find_centre(const Gathering& rows) {
  constexpr int32_t kSamples = 32, kLeast = 16, kMost = 64;
  const int64_t bytes = 4 * rows.taps * rows.k_size;
  int32_t sum = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    sum += reinterpret_cast<const int8_t*>(rows.target + i * rows.rows / kSamples * rows.pitch)[i * bytes / kSamples];
  }
  const int32_t mean = sum / kSamples;
  return mean > -kLeast && mean < kLeast ? 0 : HWY_MAX(-kMost, HWY_MIN(mean, kMost));
}

/// With `kLowered`, it makes unsigned bytes signed.
template <bool kSigned, bool kLowered>
void gather(const Gathering& rows) {
  // Merging pays while it lists fewer than one word in so many.
  constexpr int64_t kWordsEach = 24, kSlack = 4;
  gather_rows(rows, as_reals(hn::Set(di, kLowered ? ~0x7f7f7f7f : 0)));
  const int32_t centre = kSigned ? find_centre(rows) : 0;
  const int64_t k_size = rows.taps * rows.k_size;
  bool merges = true;
  for (int64_t r = 0, listed = 0; r < rows.rows; ++r) {
    listed += guard<kSigned>(rows.target + r * rows.pitch, k_size, kLowered ? 128 : 0, centre, merges);
    merges = merges && (listed - kSlack) * kWordsEach <= (r + 1) * k_size;
  }
  // Rows that were made fit for merging do without it too.
  reinterpret_cast<Header*>(rows.target + padded_k_size(k_size))->merges = merges;
}

}  // namespace guarded

template <bool kSigned, bool kLowered = false>
constexpr TileLoops kGuardedLoops = [] {
  TileLoops loops = kTileLoops<guarded::ByteDot<kSigned>>;
  loops.gather = guarded::gather<kSigned, kLowered>;
  // Two steps may list two halves, two excesses and a whole word, each beside its step.
  loops.gathered_copies = kSigned ? 6 : 4;
  loops.speed = 1.0 / 3;
  return loops;
}();

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
#endif

#endif
