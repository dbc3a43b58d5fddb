// Many rows of activations by a panel of packed weights, which is expanded into the cache first.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/streaming/packed_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/streaming/streaming-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

constexpr int64_t kPanel = kPanelVectors * kLanes;

/// One shift and mask of a word gives a weight from each of its halves, so activations are paired likewise.
void round_in_pairs(const Packing& packing, const float* x, Rounded out) {
  static constexpr uint8_t kOrders[2][16] = {{0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15},
                                             {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15}};
  round_units(packing, x, out);
  constexpr hn::CappedTag<uint8_t, 32> kPiece;
  const auto order = hn::LoadDup128(kPiece, kOrders[packing.bits / 8]);
  auto* bytes = reinterpret_cast<uint8_t*>(out.steps);
  for (const uint8_t* end = bytes + 2 * packing.depth; bytes < end; bytes += hn::Lanes(kPiece))
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(kPiece, bytes), order), kPiece, bytes);
}

/// Calls `expand(word, vector, words, scales, zero points)` for each vector of the panel's words.
template <int kBits, class Expand>
HWY_INLINE void for_each_word(const Packing& packing, const PackedPanel& panel, const Expand& expand) {
  constexpr int64_t kPerWord = 32 / kBits;
  const int64_t unit = packing.unit;
  for (int64_t k = 0; k < panel.depth; k += unit) {
    const int64_t group = static_cast<uint32_t>(panel.first + k) / static_cast<uint32_t>(packing.group_size);
    CAMSHAFT_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const int64_t at = group * kPanel + v * kLanes;
      const V scales = load(panel.scales + at);
      const V zero_points = panel.zero_points != nullptr ? load(panel.zero_points + at) : splat(1 << (kBits - 1));
      for (int64_t word = k / kPerWord; word < (k + unit) / kPerWord; ++word)
        expand(word, v, load_words(panel.words + word * kPanel + v * kLanes), scales, zero_points);
    }
  }
}

template <int kBits>
void expand_pairs_of(const Packing& packing, const PackedPanel& panel, int32_t* pairs) {
  constexpr int kPairs = 16 / kBits;
  for_each_word<kBits>(packing, panel, [&](int64_t word, int v, I words, V /*scales*/, V zero_points) CAMSHAFT_INLINE {
    const I whole = hn::NearestInt(zero_points);
    const auto centres = hn::BitCast(kShorts, whole | hn::ShiftLeft<16>(whole));
    CAMSHAFT_UNROLL for (int i = 0; i < kPairs; ++i) {
      const I steps = hn::ShiftRightSame(words, i * kBits) & hn::Set(di, ((1 << kBits) - 1) * 0x10001);
      hn::StoreU(hn::BitCast(di, hn::BitCast(kShorts, steps) - centres), di,
                 pairs + (word * kPairs + i) * kPanel + v * kLanes);
    }
  });
}

template <int kBits>
void expand_floats_of(const Packing& packing, const PackedPanel& panel, float* weights) {
  constexpr int kSteps = 32 / kBits;
  for_each_word<kBits>(packing, panel, [&](int64_t word, int v, I words, V scales, V zero_points) CAMSHAFT_INLINE {
    CAMSHAFT_UNROLL for (int i = 0; i < kSteps; ++i) {
      const I steps = hn::ShiftRightSame(words, i * kBits) & hn::Set(di, (1 << kBits) - 1);
      store((hn::ConvertTo(df, steps) - zero_points) * scales, weights + (word * kSteps + i) * kPanel + v * kLanes);
    }
  });
}

void expand_pairs(const Packing& packing, const PackedPanel& panel, int32_t* pairs) {
  (packing.bits == 4 ? expand_pairs_of<4> : expand_pairs_of<8>)(packing, panel, pairs);
}

void expand_floats(const Packing& packing, const PackedPanel& panel, float* weights) {
  (packing.bits == 4 ? expand_floats_of<4> : expand_floats_of<8>)(packing, panel, weights);
}

template <bool kVnni>
HWY_INLINE I add_pairs(I sum, I x, I weights) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVnni) asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kVnni) asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weights.raw));
#endif
  if constexpr (!kVnni) sum = sum + pair_products(x, weights);
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));  // Or the compiler gathers the products of several steps first, and spills them.
#endif
  return sum;
}

/// The integer sums of 16 weights in each row.
template <bool kVnni, bool kStarts, int kRows>
HWY_INLINE void add_sixteen(const int16_t* x, int64_t pitch, const int32_t* pairs, I (&sums)[kRows][kPanelVectors]) {
  CAMSHAFT_UNROLL for (int step = 0; step < 8; ++step) {
    I weights[kPanelVectors];
    CAMSHAFT_UNROLL for (int v = 0; v < kPanelVectors; ++v) weights[v] = load_words(pairs + step * kPanel + v * kLanes);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      __builtin_memcpy(&pair, x + r * pitch + 2 * step, sizeof pair);
      const I spread = hn::Set(di, pair);
      CAMSHAFT_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        sums[r][v] =
            kStarts && step == 0 ? pair_products(spread, weights[v]) : add_pairs<kVnni>(sums[r][v], spread, weights[v]);
      }
    }
  }
}

template <int kRows>
HWY_INLINE void store_totals(const PackedTile& tile, int64_t row, bool adds, const V (&totals)[kRows][kPanelVectors]) {
  CAMSHAFT_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    const int64_t count = HWY_MIN(tile.columns - v * kLanes, kLanes);
    if (count <= 0) break;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      float* out = tile.out + (row + r) * tile.out_pitch + v * kLanes;
      if (HWY_LIKELY(count == kLanes)) {
        store(adds ? totals[r][v] + load(out) : totals[r][v], out);
      } else {
        store_first(adds ? totals[r][v] + load_first(out, count) : totals[r][v], out, count);
      }
    }
  }
}

template <bool kVnni, int kRows>
HWY_NOINLINE void multiply_rows(const Packing& packing, const PackedPanel& panel, const PackedTile& tile, int64_t row) {
  const int64_t unit = packing.unit;
  const int64_t pitch = tile.steps_pitch;
  V totals[kRows][kPanelVectors];
  CAMSHAFT_UNROLL for (auto& line : totals) { CAMSHAFT_UNROLL for (V& total : line) total = hn::Zero(df); }
  const int16_t* x = tile.x.steps + row * pitch + panel.first;
  const float* x_scales = tile.x.scales + row * tile.scales_pitch + (panel.first >> __builtin_ctzll(unit));
  const int32_t* pairs = tile.pairs;
  const float* scales = panel.scales + panel.first / packing.group_size * kPanel;
  int64_t in_group = panel.first % packing.group_size;
  for (const int16_t* end = x + panel.depth; x < end; ++x_scales) {
    I sums[kRows][kPanelVectors];
    add_sixteen<kVnni, true>(x, pitch, pairs, sums);
    for (int64_t k = 16; k < unit; k += 16) add_sixteen<kVnni, false>(x + k, pitch, pairs + k / 2 * kPanel, sums);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V x_scale = splat(x_scales[r * tile.scales_pitch]);
      CAMSHAFT_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        totals[r][v] = hn::MulAdd(hn::ConvertTo(df, sums[r][v]) * load(scales + v * kLanes), x_scale, totals[r][v]);
      }
    }
    x += unit;
    pairs += unit / 2 * kPanel;
    in_group += unit;
    if (in_group < packing.group_size) continue;
    in_group = 0;
    scales += kPanel;
  }
  store_totals(tile, row, panel.first > 0, totals);
}

template <bool kVnni>
void multiply(const Packing& packing, const PackedPanel& panel, const PackedTile& tile) {
  int64_t row = 0;
  if constexpr (kVnni || kRegisters > 16) {
    // What is left at the end is at least a tile of four.
    for (; row + 6 <= tile.rows && row + 8 != tile.rows; row += 6) multiply_rows<kVnni, 6>(packing, panel, tile, row);
  }
  for (; row + 4 <= tile.rows; row += 4) multiply_rows<kVnni, 4>(packing, panel, tile, row);
  for (; row < tile.rows; ++row) multiply_rows<kVnni, 1>(packing, panel, tile, row);
}

}  // namespace

extern const PackedTileLoops packed_tile_loops = {
    round_in_pairs, expand_pairs, expand_floats, {multiply<false>, multiply<kMayHaveVnni>}};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
