// Depthwise and finely grouped convolution, and pooling, with a vector of channels at a time.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// The channels in a group.
enum class Group : uint8_t { one, several, vector };

/// With groups, each pass gives every lane one `member` of its group's input channels.
template <int kWidth, int kStride, Group kGroup>
HWY_INLINE void add_tap_rows(const Strip& strip, int64_t offset, int64_t channel, V (&sums)[kStripPixels][1]) {
  constexpr int kInputs = (kStripPixels - 1) * kStride + kWidth;
  const int group = kGroup == Group::one ? 1 : kGroup == Group::vector ? kLanes : static_cast<int>(strip.group);
  const float* const* pixels = strip.pixels;
  for (int64_t row = 0; row < strip.tap_rows; ++row, pixels += kInputs) {
    const float* inputs[kInputs];
    CAMSHAFT_UNROLL for (int i = 0; i < kInputs; ++i) inputs[i] = pixels[i];
    const float* taps = strip.weights[row] + channel * strip.channel_pitch;
    for (int member = 0; member < group; ++member, taps += strip.weight_pitch) {
      const auto lanes = hn::IndicesFromVec(df, hn::And(hn::Iota(di, 0), hn::Set(di, -group)) + hn::Set(di, member));
      V weights[kWidth];
      CAMSHAFT_UNROLL for (int t = 0; t < kWidth; ++t) { weights[t] = load(taps + t * group * strip.weight_pitch); }
      CAMSHAFT_UNROLL for (int i = 0; i < kInputs; ++i) {
        V x = kGroup == Group::vector ? splat(inputs[i][offset + member]) : load(inputs[i] + offset);
        if (kGroup == Group::several) x = hn::TableLookupLanes(x, lanes);
        CAMSHAFT_UNROLL for (int p = 0; p < kStripPixels; ++p) {
          const int t = i - p * kStride;
          if (t >= 0 && t < kWidth) sums[p][0] = hn::MulAdd(x, weights[t], sums[p][0]);
        }
      }
    }
  }
}

template <int kWidth, int kStride, Group kGroup = Group::one>
void depthwise(const Strip& original) {
  const Strip strip = original;  // A copy, which the stores cannot alias.
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t first = repeat * kStripPixels;
    for (int64_t next = 0; next < strip.channels; next += kLanes) {
      // The last vector steps back to overlap the one before.
      const int64_t channel = HWY_MIN(next, strip.channels - kLanes);
      V sums[kStripPixels][1];
      CAMSHAFT_UNROLL for (auto& sum : sums) sum[0] = hn::Zero(df);
      add_tap_rows<kWidth, kStride, kGroup>(strip, repeat * strip.advance + channel, channel, sums);
      finish_and_store(strip.tile_epilogue, first, channel, sums, strip.count, strip.out, strip.out_pitch);
    }
  }
}

template <int kWidth, int kStride>
StripLoop by_group(int64_t group) {
  if (group == 1) return depthwise<kWidth, kStride>;
  return group == kLanes ? depthwise<kWidth, kStride, Group::vector> : depthwise<kWidth, kStride, Group::several>;
}

StripLoop strip(int64_t width, int64_t stride, int64_t group) {
  if (stride == 1 && width == 1) return by_group<1, 1>(group);
  if (stride == 1 && width == 3) return by_group<3, 1>(group);
  if (stride == 2 && width == 3) return by_group<3, 2>(group);
  if (group > 1) return nullptr;
  if (stride == 1 && width == 5) return depthwise<5, 1>;
  if (stride == 2 && width == 5) return depthwise<5, 2>;
  if (stride == 1 && width == 7) return depthwise<7, 1>;
  return nullptr;
}

/// Walks along some input rows. Those in the padding stay on zeros.
template <int kRows>
class Columns {
 public:
  HWY_INLINE Columns(const Slab& slab, int64_t top, int64_t channel) {
    alignas(64) static constexpr float kZeros[kLanes] = {};
    CAMSHAFT_UNROLL for (int y = 0; y < kRows; ++y) {
      const bool is_inside = top + y >= 0 && top + y < slab.height;
      next_[y] = is_inside ? slab.image + (top + y) * slab.row_pitch + channel : kZeros;
      step_[y] = is_inside ? slab.pixel_pitch : 0;
    }
  }

  HWY_INLINE void advance() {
    CAMSHAFT_UNROLL for (int y = 0; y < kRows; ++y) {
      x_[y] = load(next_[y]);
      next_[y] = opaque(next_[y] + step_[y]);
    }
  }
  /// Adds the column's three rows from `y` on.
  HWY_INLINE V add_to(V sum, int y, const V (&taps)[3]) const {
    return hn::MulAdd(x_[y + 2], taps[2], hn::MulAdd(x_[y + 1], taps[1], hn::MulAdd(x_[y], taps[0], sum)));
  }

 private:
  const float* next_[kRows];
  int64_t step_[kRows];
  V x_[kRows];
};

/// What a vector of channels keeps in registers.
struct Filter {
  V taps[3][3];  ///< By column.
  V bias, low, high;

  HWY_INLINE void load_from(const Slab& slab, int64_t channel) {
    bias = slab.tile_epilogue.bias != nullptr ? load(slab.tile_epilogue.bias + channel) : hn::Zero(df);
    const float* weights = slab.weights + channel;
    CAMSHAFT_UNROLL for (int t = 0; t < 9; ++t, weights = opaque(weights + slab.channels)) {
      taps[t % 3][t / 3] = load(weights);
    }
  }
};

/// Each column that is loaded serves all the windows that it is in. Several rows need a row stride of 1.
template <int kStride, int kRows>
HWY_INLINE void convolve_rows(const Slab& slab, const Filter& filter, int64_t row, int64_t channel) {
  Columns<kRows + 2> columns(slab, slab.top + row * slab.row_stride, channel);
  const int64_t out_row_pitch = slab.columns * slab.out_pitch;
  float* out = slab.out + row * out_row_pitch + channel;
  V one[kRows], two[kRows];  // The sums of the windows that have had one column, and two.
  const auto take_left = [&]() HWY_ATTR CAMSHAFT_INLINE {
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) one[r] = columns.add_to(filter.bias, r, filter.taps[0]);
  };
  const auto take_middle = [&]() HWY_ATTR CAMSHAFT_INLINE {
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) two[r] = columns.add_to(one[r], r, filter.taps[1]);
    if (kStride == 1) take_left();
  };
  const auto finish = [&](bool has_right) HWY_ATTR CAMSHAFT_INLINE {
    if (has_right) columns.advance();
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V sum = has_right ? columns.add_to(two[r], r, filter.taps[2]) : two[r];
      store(at_most(at_least(sum, filter.low), filter.high), out + r * out_row_pitch);
    }
    out += slab.out_pitch;
  };
  CAMSHAFT_UNROLL for (V& sum : one) sum = filter.bias;
  if (slab.left == 0) {
    columns.advance();
    take_left();
  }
  columns.advance();
  take_middle();
  for (int64_t x = slab.columns; x > 1; --x) {
    finish(true);
    if (kStride == 2) {
      take_left();
      columns.advance();
    }
    take_middle();
  }
  if (slab.left + (slab.columns - 1) * kStride + 2 < slab.width) {
    finish(true);
  } else {
    finish(false);
  }
}

template <int kStride>
void convolve_slab(const Slab& original) {
  const Slab slab = original;  // A copy, which the stores cannot alias.
  Filter filter{.low = splat(slab.tile_epilogue.clamps_below ? slab.tile_epilogue.low : -__builtin_inff()),
                .high = splat(slab.tile_epilogue.clamps_above ? slab.tile_epilogue.high : __builtin_inff())};
  // The vectors of a cache line take each row in turn, so that the line is fetched once.
  constexpr int64_t kLine = 16;
  for (int64_t line = 0; line < slab.channels; line += kLine) {
    for (int64_t row = 0, rows = 0; row < slab.rows; row += rows) {
      const bool is_double = kRegisters > 16 && kStride == 1 && slab.row_stride == 1 && row + 2 <= slab.rows;
      rows = is_double ? 2 : 1;
      for (int64_t next = line; next < HWY_MIN(line + kLine, slab.channels); next += kLanes) {
        const int64_t channel = HWY_MIN(next, slab.channels - kLanes);
        if (kLanes < kLine || row == 0) filter.load_from(slab, channel);
        if (is_double) {
          convolve_rows<kStride, 2>(slab, filter, row, channel);
        } else {
          convolve_rows<kStride, 1>(slab, filter, row, channel);
        }
      }
    }
  }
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

extern const WindowLoops window_loops = {strip, {convolve_slab<1>, convolve_slab<2>}, pool<true>, pool<false>};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
