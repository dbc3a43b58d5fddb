// From products to weights, for a warp's tile of 16 queries on tensor cores. `kKeys` keys are taken at a time.
//
// Score i of a lane is that of row lane / 4 + i / 2 % 2 * 8 and key i / 4 * 8 + lane % 4 * 2 + i % 2. Sums are laid
// out in the same way.
#pragma once
#include "attention/score.cuh"
#include "attention/visibility.cuh"

using Scores = f32[kKeys / 2];
using Sums = f32[kValueColumns / 2];

/// Without a bias, a positive scale joins the exponent's own.
constexpr bool kScalesLate = !Parameters::shown_bias_type::kExists && kSoftcap == 0 && kScale > 0;

/// Where a tile of queries is, and what it sees.
class QueryTile {
 public:
  /// What a tile of keys needs from memory. It is loaded while the products are made.
  struct Operands {
    u32 masked[2][tiles_of(kKeys, 32)] = {};
  };

  Sight sight;

  DEVICE void start(const Parameters& p, const Segment& segment, int head, int first_query) {
    sight = Sight(p, segment, head, first_query, 16);
    query_ = first_query + threadIdx.x % 32 / 4;
    head_ = head;
    p.shown_bias.template fetch<true>(biases_, place(p, segment, 0));
  }

  /// What turns a difference of scores into a power of two.
  DEVICE f32 scale() const { return kScalesLate && !sight.is_irregular ? kScale * kLog2E : kLog2E; }

  DEVICE Operands fetch(const Parameters& p, const Segment& segment, int first_key) {
    p.shown_bias.template fetch<false>(biases_, place(p, segment, first_key));
    Operands operands;
    UNROLL
    for (int half = 0; half < 2; ++half) {
      if (kHasBlockMask && sight.needs_bits && hides_any(p, first_key))
        load_mask_bits(operands.masked[half], p, segment.batch, head_, query_ + half * 8, first_key);
    }
    return operands;
  }

  DEVICE void to_scores(Scores& scores, const Parameters& p, const Segment& segment, const Operands& operands,
                        int first_key) const {
    if (kHasBlockMask && sight.is_irregular) {
      add_whole_bias(scores, p, segment, first_key);
    } else if (!kScalesLate) {
      UNROLL
      for (int i = 0; i < kKeys / 2; ++i) {
        scores[i] =
            p.shown_bias.kExists ? biased_score(scores[i], p.shown_bias.apply(biases_, i)) : scaled_product(scores[i]);
      }
    }
    if (!hides_any(p, first_key)) return;
    // One instruction turns a byte into predicates, so a lane first gathers its own bits into whole bytes.
    u32 mine[tiles_of(kKeys, 64)] = {};
    UNROLL
    for (int i = 0; i < 2 * tiles_of(kKeys, 32); ++i) {
      const u32 masked = operands.masked[i % 2][i / 2] >> (kKeys % 32 != 0 ? first_key & 16 : 0);
      const u32 hidden = masked | keys_out_of_reach(segment, sight, query_ + i % 2 * 8, first_key + i / 2 * 32);
      mine[i / 4] |= (hidden >> threadIdx.x % 4 * 2 & 0x03030303) << i % 4 * 2;
    }
    UNROLL
    for (int bit = 0; bit < 32 * tiles_of(kKeys, 64); ++bit) {
      const int i = bit / 32 * 32 + bit / 4 % 2 * 16 + bit / 8 % 4 * 4 + bit % 4;
      if (i < kKeys / 2 && (mine[bit / 32] & 1u << bit % 32)) scores[i] = lowest<f32>();
    }
  }

 private:
  DEVICE bool hides_any(const Parameters& p, int first_key) const {
    constexpr bool kSeesAll =
        !kCausal && kWindow == 0 && !kHasLengths && !kHasBlockMask && !kPacksKeys && kKeyWarps == 1;
    return !(kSeesAll && p.keys > 0 && p.keys % kKeys == 0) && !sight.all.holds(first_key, kKeys);
  }

  DEVICE BiasPlace place(const Parameters& p, const Segment& segment, int first_key) const {
    return {segment.batch, head_, {min(query_, p.queries - 1), min(query_ + 8, p.queries - 1)}, first_key, p.keys};
  }

  /// It is rare, so the scores pass through local memory, which keeps the code short and the registers free. Each turn
  /// waits for memory, so turns are long where the shown bias has made room for their operands.
  DEVICE void add_whole_bias(Scores& scores, const Parameters& p, const Segment& segment, int first_key) const {
    constexpr int kTurn = Parameters::shown_bias_type::kExists && kKeys % 32 == 0 ? (kKeys % 64 == 0 ? 64 : 32) : 16;
    Scores stored;
    UNROLL
    for (int i = 0; i < kKeys / 2; ++i) stored[i] = scores[i];
    ROLLED for (int key = 0; key < kKeys; key += kTurn) {
      Parameters::bias_type::Fragments<kTurn> fragments;
      p.bias.template fetch<true>(fragments, place(p, segment, first_key + key));
      p.bias.template fetch<false>(fragments, place(p, segment, first_key + key));
      UNROLL
      for (int i = 0; i < kTurn / 2; ++i)
        stored[key / 2 + i] = biased_score(stored[key / 2 + i], p.bias.apply(fragments, i));
    }
    UNROLL
    for (int i = 0; i < kKeys / 2; ++i) scores[i] = stored[i];
  }

  int query_, head_;
  Parameters::shown_bias_type::Fragments<kKeys> biases_;
};

/// The running softmax of a lane's two rows.
///
/// Weights are relative to a base that follows the largest score only once that is well above it, so most tiles need
/// no exchange between lanes and no rescaling of the sums. A row's base depends on that row alone.
struct RunningSoftmax {
  /// In powers of two: the weight of a score at the base, and how far above the base a score may be.
  static constexpr f32 kBaseWeight = sizeof(T) == 1 ? 6.75f : 0, kSlack = sizeof(T) == 1 ? 2 : 8;
  /// Past this, a base's product with the scale is too coarse, or overflows, so the base is subtracted first.
  static constexpr f32 kHuge = 0x1p12f;

  /// What the sums so far must be multiplied by.
  struct Rescaling {
    f32 factors[2];
    bool is_needed;

    DEVICE void operator()(Sums& sums) const {
      if (!is_needed) return;
      UNROLL
      for (int i = 0; i < kValueColumns / 2; ++i) sums[i] *= factors[i / 2 % 2];
    }
  };

  f32 base[2] = {lowest<f32>(), lowest<f32>()};
  /// Scores up to `limit` have the exponent `score * scale + offset`.
  f32 limit[2] = {lowest<f32>(), lowest<f32>()}, offset[2] = {};
  /// This lane's share of the weights.
  f32 total[2] = {};

  /// The factor that takes weights relative to `from` to weights relative to `to`, which is no less.
  static DEVICE f32 rebase(f32 from, f32 to, f32 scale) { return from == to ? 1.f : fast_exp2((from - to) * scale); }

  /// Turns scores into weights. Only the first `live` keys matter.
  DEVICE Rescaling weigh(Scores& scores, f32 scale, int live = kKeys) {
    f32 largest[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 pair[2] = {scores[2 * half], scores[2 * half + 1]};
      UNROLL
      for (int j = 1; j < kKeys / 8; ++j) {
        pair[0] = fmaxf(pair[0], scores[4 * j + 2 * half]);
        pair[1] = fmaxf(pair[1], scores[4 * j + 2 * half + 1]);
      }
      largest[half] = fmaxf(pair[0], pair[1]);
    }
    Rescaling rescaling;
    rescaling.is_needed = __any_sync(~0u, largest[0] > limit[0] || largest[1] > limit[1]);
    if (rescaling.is_needed) raise_base(scores, largest, scale, rescaling);
    UNROLL
    for (int i = 0; i < kKeys / 2; ++i) {
      if (i >= 8 && i / 8 * 16 >= live) break;
      scores[i] = fast_exp2(fmaf(scores[i], scale, offset[i / 2 % 2]));
      // The product takes rounded weights. Over few keys that does not average out, so the total takes them too.
      total[i / 2 % 2] += kFewKeys ? widen(narrow<T>(scores[i])) : scores[i];
    }
    return rescaling;
  }

 private:
  DEVICE void raise_base(Scores& scores, const f32 (&largest)[2], f32 scale, Rescaling& rescaling) {
    f32 subtracted[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const f32 of_row = across_lanes<4>(largest[half], Largest());
      const f32 next = of_row > limit[half] ? fmaxf(base[half], of_row) : base[half];
      rescaling.factors[half] = rebase(base[half], next, scale);
      total[half] *= rescaling.factors[half];
      base[half] = next;
      const bool is_huge = fabsf(next * scale) > kHuge;
      limit[half] = is_huge ? lowest<f32>() : fmaf(kSlack, fast_reciprocal(scale), next);
      offset[half] = is_huge ? kBaseWeight : fmaf(-next, scale, kBaseWeight);
      subtracted[half] = is_huge && next != lowest<f32>() ? next : 0.f;
    }
    if (!__any_sync(~0u, subtracted[0] != 0 || subtracted[1] != 0)) return;
    UNROLL
    for (int i = 0; i < kKeys / 2; ++i) scores[i] -= subtracted[i / 2 % 2];
  }
};

/// The outer level of the sums, for so many keys that the tensor cores' own would drift. See primitives/sums.cuh.
class SpilledSoftmax {
 public:
  /// Tiles of keys between spills.
  static constexpr int kPeriod = 4096 / kKeys;

  /// Takes over the sums and the totals, and zeroes them.
  DEVICE void spill(Sums& sums, RunningSoftmax& softmax, f32 scale, bool is_first) {
    ROLLED for (int half = 0; is_first && half < 2; ++half) base_[half] = lowest<f32>();
    catch_up(softmax, scale);
    sums_.spill(sums, is_first, [&](int i) { return factors_[i / 2 % 2]; });
    totals_.spill(softmax.total, is_first, [&](int half) { return factors_[half]; });
  }

  DEVICE void restore_totals(RunningSoftmax& softmax, f32 scale) {
    catch_up(softmax, scale);
    totals_.restore(softmax.total, [&](int half) { return factors_[half]; });
  }
  /// After `restore_totals`.
  DEVICE void restore_sums(Sums& sums) const {
    sums_.restore(sums, [&](int i) { return factors_[i / 2 % 2]; });
  }

 private:
  DEVICE void catch_up(const RunningSoftmax& softmax, f32 scale) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      factors_[half] = RunningSoftmax::rebase(base_[half], softmax.base[half], scale);
      base_[half] = softmax.base[half];
    }
  }

  SpilledSums<f32, kValueColumns / 2> sums_;
  SpilledSums<f32, 2> totals_;
  f32 base_[2], factors_[2];
};

/// The weights of one instruction's keys, as its left operand. In FP8 a lane's four neighbours are keys 2t, 2t + 1,
/// 2t + 8 and 2t + 9, so the values must be in that order too.
DEVICE void pack_weights(u32 (&a)[4], const Scores& weights, int step) {
  UNROLL
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(T) == 2) {
      a[i] = narrow_pair<T>(weights[8 * step + 2 * i], weights[8 * step + 2 * i + 1]);
    } else {
      const f32* const w = weights + 16 * step + i / 2 * 8 + i % 2 * 2;
      asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
          " mov.b32 %0, {low, high};}"
          : "=r"(a[i])
          : "f"(w[0]), "f"(w[1]), "f"(w[4]), "f"(w[5]));
    }
  }
}
