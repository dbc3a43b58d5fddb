// One head of one token, as a warp makes it: a query, or a new key or value, after any `ops::Rotary`.
#pragma once
#include "operands/four_axes.cuh"

/// What a channel's rotation reads besides the channel itself, as it is stored.
template <class Heads, bool kRotates = Heads::kRotates>
struct Rotation {};
template <class Heads>
struct Rotation<Heads, true> {
  typename Heads::x_type::Type partner;
  typename Heads::cos_type::Type cos;
  typename Heads::sin_type::Type sin;
  typename Heads::gain_type::Type gain, partner_gain;
};

/// Lane l has channels l, l + 32 and so on. `load` uses nothing that it loads, so it does not wait.
template <class Heads>
class Head {
  static constexpr int kItems = tiles_of(Heads::kDepth, 32);

 public:
  DEVICE void load(const Heads& heads, At head) {
    const auto read = [&](const auto& tensor, int channel) {
      return *element(tensor, {head.i0, head.i1, head.i2, channel});
    };
    UNROLL
    for (int i = 0; i < kItems; ++i) {
      const int channel = min(channel_of(i), Heads::kDepth - 1);
      values_[i] = read(heads.x, channel);
      if constexpr (Heads::kRotates) {
        constexpr int kPairs = Heads::kRotated / 2;
        const int own = min(channel, Heads::kRotated - 1), pair = Heads::kInterleaved ? own / 2 : own % kPairs;
        const int other = Heads::kInterleaved ? own ^ 1 : own < kPairs ? pair + kPairs : pair;
        rotations_[i].partner = read(heads.x, other);
        rotations_[i].cos = read(heads.cos, Heads::kCosByPair ? pair : own);
        rotations_[i].sin = read(heads.sin, Heads::kSinByPair ? pair : own);
        if (!Heads::kNormalises) continue;
        rotations_[i].gain = read(heads.gain, channel);
        rotations_[i].partner_gain = read(heads.gain, other);
      }
    }
  }

  /// `padded` gets zeros up to a multiple of 16 channels. `exact` may be null.
  DEVICE void store(const Heads& heads, T* padded, T* exact = nullptr) const {
    const f32 factor = norm_factor();
    UNROLL
    for (int i = 0; i < kItems; ++i) {
      const int channel = channel_of(i);
      const T result = narrow<T>(channel < Heads::kDepth ? value(heads, i, factor) : 0.f);
      if (channel < tiles_of(Heads::kDepth, 16) * 16) padded[channel] = result;
      if (channel < Heads::kDepth && exact != nullptr) exact[channel] = result;
    }
  }

 private:
  static DEVICE int channel_of(int item) { return item * 32 + threadIdx.x % 32; }

  DEVICE f32 norm_factor() const {
    if constexpr (Heads::kRotates) {
      f32 squares = 0;
      UNROLL
      for (int i = 0; i < kItems; ++i)
        squares += channel_of(i) < Heads::kDepth ? widen(values_[i]) * widen(values_[i]) : 0.f;
      if (Heads::kNormalises) return rsqrtf(across_lanes<32>(squares, Sum()) / Heads::kDepth + Heads::kEpsilon);
    }
    return 1.f;
  }

  DEVICE f32 value(const Heads& heads, int item, f32 factor) const {
    f32 x = widen(values_[item]);
    if constexpr (Heads::kRotates) {
      const Rotation<Heads>& rotation = rotations_[item];
      f32 partner = widen(rotation.partner);
      if (Heads::kNormalises) {
        x = x * factor * widen(rotation.gain);
        partner = partner * factor * widen(rotation.partner_gain);
      }
      const int channel = channel_of(item);
      const bool is_second = Heads::kInterleaved ? channel % 2 != 0 : channel >= Heads::kRotated / 2;
      if (channel < Heads::kRotated)
        x = fmaf(x, widen(rotation.cos), (is_second ? partner : -partner) * widen(rotation.sin));
      x = heads.epilogue.apply(x, typename Heads::epilogue_type::template Values<1>{}, 0);
    }
    return x;
  }

  typename Heads::x_type::Type values_[kItems] = {};
  Rotation<Heads> rotations_[kItems] = {};
};
