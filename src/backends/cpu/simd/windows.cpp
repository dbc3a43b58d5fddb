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
  return kMax ? maximum(a, b) : a + b;
}

template <bool kMax>
void pool(const float* const* pixels, int64_t count, int64_t channels, float scale, float* out) {
  const V identity = splat(kMax ? -__builtin_inff() : 0), times = splat(scale);
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) {
    V results[4] = {identity, identity, identity, identity};
    for (int64_t i = 0; i < count; ++i) {
      CAMSHAFT_UNROLL for (int v = 0; v < 4; ++v) {
        results[v] = combine<kMax>(results[v], load(pixels[i] + c + v * kLanes));
      }
    }
    CAMSHAFT_UNROLL for (int v = 0; v < 4; ++v) store(results[v] * times, out + c + v * kLanes);
  }
  for (; c < channels; c += kLanes) {
    const int64_t rest = HWY_MIN(kLanes, channels - c);
    V result = identity;
    for (int64_t i = 0; i < count; ++i) result = combine<kMax>(result, load_first(pixels[i] + c, rest));
    rest == kLanes ? store(result * times, out + c) : store_first(result * times, out + c, rest);
  }
}

void pool_max(const float* const* pixels, int64_t count, int64_t channels, float* out) {
  pool<true>(pixels, count, channels, 1, out);
}

}  // namespace

extern const WindowLoops window_loops = {strip, pool_max, pool<false>};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
