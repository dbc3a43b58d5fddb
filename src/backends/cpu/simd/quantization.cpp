// The inner loops around 8-bit products: scaling rows, finding ranges and pooling bytes.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantization.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// As `ops::QuantizeRows::negates` gives them, for blocks of 8 and then for larger ones.
constexpr float kSigns[2][16] = {{1, 1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1},
                                 {1, 1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1, -1, -1, -1, 1}};

/// The sum of lanes `kDistance` apart goes to the lower, and their difference to the higher.
template <int kDistance, int kBlock>
HWY_INLINE V butterflies(V x) {
  if constexpr (kDistance >= kLanes || kDistance >= kBlock) {
    return x;
  } else {
    const I lanes = hn::Iota(di, 0), distance = hn::Set(di, kDistance);
    const V sign = hn::IfThenElse(hn::RebindMask(df, hn::TestBit(lanes, distance)), splat(-1), splat(1));
    V other;
    if constexpr (kDistance == 1) other = hn::Shuffle2301(x);
    if constexpr (kDistance == 2) other = hn::Shuffle1032(x);
    if constexpr (kDistance > 2) other = hn::TableLookupLanes(x, hn::IndicesFromVec(df, hn::Xor(lanes, distance)));
    return butterflies<2 * kDistance, kBlock>(hn::MulAdd(x, sign, other));
  }
}

template <int kBlock>
float rotate_blocks(float* row, const float* factors, int64_t count) {
  constexpr int kVectors = HWY_MAX(kBlock / kLanes, 1);
  V signs[kVectors];
  CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
    signs[v] = kBlock == 1 ? splat(1) : load(kSigns[kBlock > 8] + v * kLanes % 16) * splat(1.0F / kBlock);
  }
  // As integers, magnitudes keep their order, and NaN is the largest.
  I most = hn::Zero(di);
  for (int64_t at = 0; at < count; at += kVectors * kLanes) {
    const bool is_whole = kBlock >= kLanes || at + kLanes <= count;
    V x[kVectors];
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t first = at + v * kLanes;
      x[v] = is_whole ? load(row + first) : load_first(row + first, count - at);
      if (factors != nullptr) x[v] *= is_whole ? load(factors + first) : load_first(factors + first, count - at);
      x[v] = butterflies<1, kBlock>(x[v] * signs[v]);
    }
    CAMSHAFT_UNROLL for (int distance = 1; distance < kVectors; distance *= 2) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        if ((v & distance) != 0) continue;
        const V sum = x[v] + x[v + distance];
        x[v + distance] = x[v] - x[v + distance];
        x[v] = sum;
      }
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      most = hn::Max(most, as_integers(hn::Abs(x[v])));
      if (is_whole) {
        store(x[v], row + at + v * kLanes);
      } else {
        store_first(x[v], row + at, count - at);
      }
    }
  }
  return hn::GetLane(as_reals(hn::MaxOfLanes(di, most)));
}

float rotate_row(float* row, const float* factors, int64_t count, int64_t block) {
  if (block == 1) return rotate_blocks<1>(row, factors, count);
  if (block == 8) return rotate_blocks<8>(row, factors, count);
  return block == 16 ? rotate_blocks<16>(row, factors, count) : rotate_blocks<32>(row, factors, count);
}

void store_steps(const float* row, float factor, int8_t* steps, int64_t count) {
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    I values[4];
    CAMSHAFT_UNROLL for (int v = 0; v < 4; ++v) values[v] = nearest(load(row + at + v * kLanes) * splat(factor));
    store_narrow(values, steps + at);
  }
  for (; at < count; at += kLanes) {
    const int64_t rest = HWY_MIN(kLanes, count - at);
    store_narrow(nearest(load_first(row + at, rest) * splat(factor)), steps + at, rest);
  }
}

template <class T>
void pool_windows(const ByteWindows& original) {
  const ByteWindows windows = original;  // A copy, which the stores cannot alias.
  constexpr hn::ScalableTag<T> bytes;
  for (int64_t next = 0; next < windows.channels; next += 4 * kLanes) {
    // The last vector steps back to overlap the one before.
    const int64_t channel = HWY_MIN(next, windows.channels - 4 * kLanes);
    for (int64_t repeat = 0; repeat < windows.repeats; ++repeat) {
      auto most = hn::Set(bytes, std::numeric_limits<T>::min());
      for (int64_t i = 0; i < windows.count; ++i) {
        const auto* first = reinterpret_cast<const T*>(windows.pixels[i]) + repeat * windows.advance + channel;
        most = hn::Max(most, hn::LoadU(bytes, first));
      }
      hn::StoreU(most, bytes, reinterpret_cast<T*>(windows.out) + repeat * windows.out_pitch + channel);
    }
  }
}

void pool_bytes(const ByteWindows& windows) {
  (windows.is_signed ? pool_windows<int8_t> : pool_windows<uint8_t>)(windows);
}

float extreme(const float* x, int64_t count, bool largest) {
  const V sign = splat(largest ? 0.0F : -0.0F);
  V most[4];
  CAMSHAFT_UNROLL for (V& each : most) each = hn::Xor(splat(x[0]), sign);
  I magnitudes = hn::Zero(di);
  const auto add = [&](V values, V& so_far) HWY_ATTR CAMSHAFT_INLINE {
    so_far = hn::Max(so_far, hn::Xor(values, sign));
    magnitudes = hn::Max(magnitudes, as_integers(hn::Abs(values)));
  };
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    CAMSHAFT_UNROLL for (int v = 0; v < 4; ++v) add(load(x + at + v * kLanes), most[v]);
  }
  for (; at < count; at += kLanes) {
    const int64_t rest = HWY_MIN(kLanes, count - at);
    add(hn::IfThenElse(hn::FirstN(df, rest), load_first(x + at, rest), splat(x[0])), most[0]);
  }
  if (hn::GetLane(hn::MaxOfLanes(di, magnitudes)) > 0x7F800000) return NAN;
  return hn::GetLane(hn::Xor(hn::MaxOfLanes(df, hn::Max(hn::Max(most[0], most[1]), hn::Max(most[2], most[3]))), sign));
}

}  // namespace

void requantize(const Requantization& maths);
extern const QuantizationLoops quantization_loops = {rotate_row, store_steps, requantize, pool_bytes, extreme};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
