// One row of activations by rows of packed weights. Each lane of a chunk holds 8 or 4 neighbouring weights, and the
// activations are laid out to match, so the weights need no shuffling.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/streaming/packed_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/streaming/streaming-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// Adds to each lane the four products of its unsigned and signed bytes.
HWY_INLINE I add_with_vnni(I sum, [[maybe_unused]] I weights, [[maybe_unused]] I x) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "vm"(x.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "xm"(x.raw));
#endif
  return sum;
}

/// The sums of neighbouring products of unsigned and signed bytes, which must fit 16 bits.
HWY_INLINE auto byte_products(I weights, I x) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<decltype(kShorts)>{_mm512_maddubs_epi16(weights.raw, x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return hn::Vec<decltype(kShorts)>{_mm256_maddubs_epi16(weights.raw, x.raw)};
#elif HWY_ARCH_X86
  return hn::Vec<decltype(kShorts)>{_mm_maddubs_epi16(weights.raw, x.raw)};
#else
  const auto a = hn::BitCast(kShorts, weights);
  const auto b = hn::BitCast(kShorts, x);
  return (a & hn::Set(kShorts, 255)) * hn::ShiftRight<8>(hn::ShiftLeft<8>(b)) +
         hn::ShiftRight<8>(a) * hn::ShiftRight<8>(b);
#endif
}

/// Activations rounded to 16 bits, as a high and a low signed byte. A chunk's vectors are the high bytes, the low
/// bytes, each lane's scale, and the negated sum of each lane. With 4 bits, even and odd activations have a vector
/// each.
template <int kBits, bool kVnni>
struct Digits {
  static constexpr int kPlanes = 8 / kBits;
  static constexpr int kVectors = 2 * kPlanes + 2;

  static HWY_INLINE I lane_sums(I weights, const float* x) {
    const auto plane = [x](int index) CAMSHAFT_INLINE { return load_words(x + index * kLanes); };
    if constexpr (kVnni && kBits == 8) {
      return add_with_vnni(hn::ShiftLeft<8>(add_with_vnni(hn::Zero(di), weights, plane(0))), weights, plane(1));
    }
    const I mask = hn::Set(di, 0x0F0F0F0F);
    const I low = weights & mask;
    const I high = hn::ShiftRight<4>(weights) & mask;
    if constexpr (kVnni) {
      const I upper = add_with_vnni(add_with_vnni(hn::Zero(di), low, plane(0)), high, plane(1));
      return add_with_vnni(add_with_vnni(hn::ShiftLeft<8>(upper), low, plane(2)), high, plane(3));
    }
    const auto times = [](auto products, int16_t factor) CAMSHAFT_INLINE {
      return pair_products(hn::BitCast(di, products), hn::BitCast(di, hn::Set(kShorts, factor)));
    };
    if constexpr (kBits == 4) {
      return times(byte_products(low, plane(0)) + byte_products(high, plane(1)), 256) +
             times(byte_products(low, plane(2)) + byte_products(high, plane(3)), 1);
    }
    return times(byte_products(high, plane(0)), 4096) + times(byte_products(low, plane(0)), 256) +
           times(byte_products(high, plane(1)), 16) + times(byte_products(low, plane(1)), 1);
  }

  /// Each lane's sum of (step - zero point) * x.
  template <bool kHasZeroPoints>
  static HWY_INLINE V products(I weights, const float* x, V zero_points) {
    const V offset = load(x + (kVectors - 1) * kLanes) * zero_points;
    return hn::MulAdd(hn::ConvertTo(df, lane_sums(weights, x)), load(x + (kVectors - 2) * kLanes), offset);
  }

  static void prepare(const Packing& packing, const float* x, Rounded rounded, float* out) {
    round_units(packing, x, rounded);
    const int shift = __builtin_ctzll(packing.unit);
    const auto bytes = [](const int16_t* steps, int16_t added) CAMSHAFT_INLINE {
      return hn::BitCast(kBytes, hn::LoadU(kShorts, steps) + hn::Set(kShorts, added));
    };
    for (int64_t k = 0; k < packing.depth; k += kPlanes * kVectorBytes, out += kVectors * kLanes) {
      hn::Vec<decltype(kBytes)> digits[2][kPlanes];
      for (int i = 0; i < kPlanes; ++i) {
        const int16_t* steps = rounded.steps + k + i * kVectorBytes;
        digits[0][i] = hn::ConcatOdd(kBytes, bytes(steps + 2 * kLanes, 128), bytes(steps, 128));
        digits[1][i] = hn::ConcatEven(kBytes, bytes(steps + 2 * kLanes, 0), bytes(steps, 0));
      }
      for (int digit = 0; digit < 2; ++digit) {
        const auto* both = digits[digit];
        auto* planes = reinterpret_cast<uint8_t*>(out + digit * kPlanes * kLanes);
        if constexpr (kPlanes == 1) {
          hn::StoreU(both[0], kBytes, planes);
        } else {
          hn::StoreU(hn::ConcatEven(kBytes, both[1], both[0]), kBytes, planes);
          hn::StoreU(hn::ConcatOdd(kBytes, both[1], both[0]), kBytes, planes + kVectorBytes);
        }
      }
      const I positions = hn::Set(di, static_cast<int32_t>(k)) + hn::Iota(di, 0) * hn::Set(di, 4 * kPlanes);
      const V scales = hn::GatherIndex(df, rounded.scales, hn::ShiftRightSame(positions, shift));
      const I sums = lane_sums(hn::Set(di, kBits == 4 ? 0x11111111 : 0x01010101), out);
      store(scales, out + (kVectors - 2) * kLanes);
      store(hn::Neg(hn::ConvertTo(df, sums) * scales), out + (kVectors - 1) * kLanes);
    }
  }
};

/// Activations in FP32. Vector i of a chunk holds the one that meets step i of each lane.
template <int kBits>
struct Singles {
  static constexpr int kVectors = 32 / kBits;

  template <bool kHasZeroPoints>
  static HWY_INLINE V products(I weights, const float* x, V zero_points) {
    V sums[2] = {hn::Zero(df), hn::Zero(df)};
    CAMSHAFT_UNROLL for (int i = 0; i < kVectors; ++i) {
      const I shifted = hn::ShiftRightSame(weights, i * kBits);
      V centred = hn::ConvertTo(df, shifted & hn::Set(di, (1 << kBits) - 1)) - zero_points;
#if HWY_TARGET == HWY_AVX3
      // A lookup reads only the low four bits of its indices.
      if (kBits == 4 && !kHasZeroPoints)
        centred = V{_mm512_maskz_permutexvar_ps(0xFFFF, shifted.raw, hn::Iota(df, -8).raw)};
#endif
      sums[i % 2] = hn::MulAdd(centred, load(x + i * kLanes), sums[i % 2]);
    }
    return sums[0] + sums[1];
  }

  static void prepare(const Packing& packing, const float* x, Rounded /*scratch*/, float* out) {
    const I lanes = hn::Iota(di, 0) * hn::Set(di, kVectors);
    for (int64_t k = 0; k < packing.depth; k += kVectors * kLanes) {
      for (int i = 0; i < kVectors; ++i) store(hn::GatherIndex(df, x + k + i, lanes), out + k + i * kLanes);
    }
  }
};

// These loads are seldom aligned, and one that crosses a cache line costs two.

/// Enough for a chunk's groups, which have at least 16 weights each.
HWY_INLINE V load_half(const float* source) {
  return hn::ZeroExtendVector(df, hn::LoadU(hn::FixedTag<float, kLanes / 2>(), source));
}

HWY_INLINE I load_once(const uint8_t* source) {
  I words = load_words(source);
#if HWY_ARCH_X86
  asm("" : "+v"(words.raw));
#endif
  return words;
}

template <class Form, int kBits, bool kHasZeroPoints>
void multiply(const PackedRows& original) {
  const PackedRows rows = original;  // A copy, which the stores cannot alias.
  for (int64_t row = 0; row < rows.count; row += kRowsAtOnce) {
    V sums[kRowsAtOnce];
    CAMSHAFT_UNROLL for (V& sum : sums) sum = hn::Zero(df);
    const uint8_t* weights = rows.weights + row * rows.row_bytes;
    const uint8_t* ahead = weights + kRowsAtOnce * rows.row_bytes + kFetchAhead;
    for (int64_t chunk = 0; chunk < rows.chunks; ++chunk, weights += kVectorBytes) {
      const auto lanes = hn::IndicesFromVec(df, hn::LoadU(di, rows.lane_groups + chunk * kLanes));
      const int64_t first_group = row * rows.groups + rows.first_groups[chunk];
      const float* x = rows.prepared + chunk * Form::kVectors * kLanes;
      CAMSHAFT_UNROLL for (int r = 0; r < kRowsAtOnce; ++r, ahead += kVectorBytes) {
        if (r * kVectorBytes % 64 == 0) __builtin_prefetch(ahead, 0, 2);
        const auto by_lane = [&](const float* values) CAMSHAFT_INLINE {
          return hn::TableLookupLanes(load_half(values + first_group + r * rows.groups), lanes);
        };
        const V zero_points = kHasZeroPoints ? by_lane(rows.zero_points) : splat(1 << (kBits - 1));
        const V products =
            Form::template products<kHasZeroPoints>(load_once(weights + r * rows.row_bytes), x, zero_points);
        sums[r] = hn::MulAdd(products, by_lane(rows.scales), sums[r]);
      }
    }
    store_four_sums(sums, rows.out + row);
  }
}

template <class Form, int kBits>
constexpr PackedRowLoops kLoops = {Form::prepare, {multiply<Form, kBits, false>, multiply<Form, kBits, true>}};

}  // namespace

extern const PackedRowLoops packed_row_loops[2][3] = {
    {kLoops<Singles<4>, 4>, kLoops<Digits<4, false>, 4>, kLoops<Digits<4, kMayHaveVnni>, 4>},
    {kLoops<Singles<8>, 8>, kLoops<Digits<8, false>, 8>, kLoops<Digits<8, kMayHaveVnni>, 8>}};

extern const PackedTileLoops packed_tile_loops;
extern const FloatRowLoops float_row_loops[3];
extern const StreamingLoops streaming = {packed_row_loops, packed_tile_loops, float_row_loops};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
