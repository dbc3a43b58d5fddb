// Depthwise convolution and pooling, with a vector of channels at a time.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

template <int kWidth, int kStride>
HWY_INLINE void add_tap_rows(const Strip& strip, int64_t offset, int64_t channel, V (&sums)[kStripPixels][1]) {
  constexpr int kInputs = (kStripPixels - 1) * kStride + kWidth;
  const float* const* pixels = strip.pixels;
  for (int64_t row = 0; row < strip.tap_rows; ++row, pixels += kInputs) {
    V weights[kWidth];
    CAMSHAFT_UNROLL for (int t = 0; t < kWidth; ++t) weights[t] =
        load(strip.weights[row] + t * strip.channels + channel);
    CAMSHAFT_UNROLL for (int i = 0; i < kInputs; ++i) {
      const V x = load(pixels[i] + offset);
      CAMSHAFT_UNROLL for (int p = 0; p < kStripPixels; ++p) {
        const int t = i - p * kStride;
        if (t >= 0 && t < kWidth) sums[p][0] = hn::MulAdd(x, weights[t], sums[p][0]);
      }
    }
  }
}

template <int kWidth, int kStride>
void depthwise(const Strip& original) {
  const Strip strip = original;  // A copy, which the stores cannot alias.
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t first = repeat * kStripPixels;
    for (int64_t next = 0; next < strip.channels; next += kLanes) {
      // The last vector steps back to overlap the one before.
      const int64_t channel = HWY_MIN(next, strip.channels - kLanes);
      V sums[kStripPixels][1];
      CAMSHAFT_UNROLL for (auto& sum : sums) sum[0] = hn::Zero(df);
      add_tap_rows<kWidth, kStride>(strip, repeat * strip.advance + channel, channel, sums);
      finish_and_store(strip.finish, first, channel, sums, strip.count, strip.out, strip.out_pitch);
    }
  }
}

StripLoop strip(int64_t width, int64_t stride) {
  if (stride == 1 && width == 1) return depthwise<1, 1>;
  if (stride == 1 && width == 3) return depthwise<3, 1>;
  if (stride == 2 && width == 3) return depthwise<3, 2>;
  if (stride == 1 && width == 5) return depthwise<5, 1>;
  if (stride == 2 && width == 5) return depthwise<5, 2>;
  if (stride == 1 && width == 7) return depthwise<7, 1>;
  return nullptr;
}

template <bool kMax>
HWY_INLINE V combine(V a, V b) {
  // Any NaN's bits stay a NaN under an or, which is quicker than a blend.
  return kMax ? hn::Or(at_least(a, b), hn::VecFromMask(df, hn::IsNaN(b))) : a + b;
}

template <bool kMax, int kVectors>
HWY_INLINE void pool_vectors(const Windows& windows, int64_t channel) {
  for (int64_t repeat = 0; repeat < windows.repeats; ++repeat) {
    const int64_t offset = repeat * windows.advance + channel;
    V results[kVectors];
    CAMSHAFT_UNROLL for (V& result : results) result = splat(kMax ? -__builtin_inff() : 0);
    for (int64_t i = 0; i < windows.count; ++i) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        results[v] = combine<kMax>(results[v], load(windows.pixels[i] + offset + v * kLanes));
      }
    }
    float* out = windows.out + repeat * windows.out_pitch + channel;
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) store(results[v] * splat(windows.scale), out + v * kLanes);
  }
}

template <bool kMax>
void pool(const Windows& original) {
  const Windows windows = original;  // A copy, which the stores cannot alias.
  const int64_t channels = windows.channels;
  // The last vectors step back to overlap the ones before.
  if (channels >= 4 * kLanes) {
    for (int64_t c = 0; c < channels; c += 4 * kLanes)
      pool_vectors<kMax, 4>(windows, HWY_MIN(c, channels - 4 * kLanes));
  } else if (channels >= kLanes) {
    for (int64_t c = 0; c < channels; c += kLanes) pool_vectors<kMax, 1>(windows, HWY_MIN(c, channels - kLanes));
  } else {
    for (int64_t repeat = 0; repeat < windows.repeats; ++repeat) {
      V result = splat(kMax ? -__builtin_inff() : 0);
      for (int64_t i = 0; i < windows.count; ++i) {
        result = combine<kMax>(result, load_first(windows.pixels[i] + repeat * windows.advance, channels));
      }
      store_first(result * splat(windows.scale), windows.out + repeat * windows.out_pitch, channels);
    }
  }
}

}  // namespace

extern const WindowLoops window_loops = {strip, pool<true>, pool<false>};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
