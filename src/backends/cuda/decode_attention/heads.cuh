// One head of one token, as a warp makes it: a query, or a new key or value, after any `ops::Rotary`.
#pragma once
#include "operands/four_axes.cuh"

/// Lane l has channels l, l + 32 and so on. Past the last there are zeros.
template <class Heads>
class Head {
  static constexpr int kItems = tiles_of(Heads::kDepth, 32);

 public:
  DEVICE Head(const Heads& heads, At head) {
    const auto read = [&](const auto& tensor, int channel) {
      return widen(*element(tensor, {head.i0, head.i1, head.i2, channel}));
    };
    f32 squares = 0;
    UNROLL
    for (int i = 0; i < kItems; ++i) {
      const int channel = min(channel_of(i), Heads::kDepth - 1);
      values_[i] = read(heads.x, channel);
      if constexpr (Heads::kRotates) {
        if (channel_of(i) < Heads::kDepth) squares = fmaf(values_[i], values_[i], squares);
        values_[i] = rotated(heads, read, channel, values_[i]);
      }
    }
    if constexpr (Heads::kRotates) {
      // The rotation is linear, so the norm's factor can come after it, and need not hold up the loads.
      const f32 factor =
          Heads::kNormalises ? rsqrtf(across_lanes<32>(squares, Sum()) / Heads::kDepth + Heads::kEpsilon) : 1.f;
      const typename Heads::epilogue_type::template Values<1> none = {};
      UNROLL
      for (f32& value : values_) value = heads.epilogue.apply(value * factor, none, 0);
    }
  }

  /// Writes the first `kChannels`.
  template <int kChannels>
  DEVICE void store(T* to) const {
    UNROLL
    for (int i = 0; i < kItems; ++i) {
      if (channel_of(i) < kChannels) to[channel_of(i)] = narrow<T>(channel_of(i) < Heads::kDepth ? values_[i] : 0.f);
    }
  }

 private:
  static DEVICE int channel_of(int item) { return item * 32 + threadIdx.x % 32; }

  template <class Read>
  static DEVICE f32 rotated(const Heads& heads, Read read, int channel, f32 x) {
    constexpr int kPairs = Heads::kRotated / 2;
    if (Heads::kNormalises) x *= read(heads.gain, channel);
    const int own = min(channel, Heads::kRotated - 1);
    const bool is_second = Heads::kInterleaved ? own % 2 != 0 : own >= kPairs;
    const int pair = Heads::kInterleaved ? own / 2 : own % kPairs;
    const int other = Heads::kInterleaved ? own ^ 1 : is_second ? pair : pair + kPairs;
    const f32 partner = read(heads.x, other) * (Heads::kNormalises ? read(heads.gain, other) : 1.f);
    const f32 cos = read(heads.cos, Heads::kCosByPair ? pair : own),
              sin = read(heads.sin, Heads::kSinByPair ? pair : own);
    return channel < Heads::kRotated ? fmaf(x, cos, (is_second ? partner : -partner) * sin) : x;
  }

  f32 values_[kItems];
};
