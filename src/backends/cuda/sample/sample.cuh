// `ops::Sample`, or with no `kDraws` only the position of each row's largest logit. A cluster of kBlocks takes a row.
//
// Nothing is sorted. The k-th largest logit comes from a radix selection. For top-p, the race is run and then its
// winner is checked: if it is outside the top share, so is everything that is no larger, and the race is run again
// without them.
#pragma once
#include "operands/four_axes.cuh"
#include "primitives/cluster.cuh"

using Blocks = Cluster<kBlocks>;

/// An integer that sorts as `x` does, with NaN above everything and the two zeros equal.
DEVICE u32 sort_key(f32 x) {
  const u32 bits = as<u32>(x + 0.f);
  return x != x ? ~0u : bits ^ (u32(i32(bits) >> 31) | 0x80000000u);
}
DEVICE f32 value_of(u32 key) { return as<f32>(key ^ (key >> 31 != 0 ? 0x80000000u : ~0u)); }

/// A key with its position. The greatest has the greatest key, and then the lowest position.
DEVICE u64 entry(u32 key, int position) { return u64(key) << 32 | ~u32(position); }
DEVICE int position_of(u64 entry) { return int(~u32(entry)); }

/// As `ops::SampleNoise`.
DEVICE u64 mixed(u64 x) {
  x = (x + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

class LogitRow {
 public:
  DEVICE explicit LogitRow(const Parameters& p) : p_(p) {}

  DEVICE f32 at(int position) const { return widen(*element(p_.logits, {0, 0, Blocks::index(), position})); }

  DEVICE u64 first_largest() {
    u64 best = 0;
    for_each([&](f32 x, int position) { best = max(best, entry(sort_key(x), position)); });
    return greatest(best);
  }

  /// The key of the k-th largest logit, found 8 bits at a time.
  DEVICE u32 kth_key(u32 k) {
    __shared__ u32 counts[256], totals[256], found[2];
    u32 prefix = 0;
    ROLLED for (int shift = 24; shift >= 0; shift -= 8) {
      if (threadIdx.x < 256) counts[threadIdx.x] = 0;
      __syncthreads();
      for_each([&](f32 x, int) {
        const u32 key = sort_key(x) >> shift;
        if (key >> 8 == prefix) atomicAdd(&counts[key & 255], 1);
      });
      Blocks::sync();
      if (threadIdx.x < 256) {
        u32 total = 0;
        UNROLL
        for (int rank = 0; rank < kBlocks; ++rank) total += Blocks::in_block(counts, rank)[threadIdx.x];
        totals[threadIdx.x] = total;
      }
      Blocks::sync();
      if (threadIdx.x < 256) {
        u32 above = 0;
#pragma unroll 16
        for (u32 digit = 0; digit < 256; ++digit) above += digit > threadIdx.x ? totals[digit] : 0;
        if (above < k && k <= above + totals[threadIdx.x]) {
          found[0] = threadIdx.x;
          found[1] = k - above;
        }
      }
      __syncthreads();
      prefix = prefix << 8 | found[0];
      k = found[1];
    }
    return prefix;
  }

  template <class Weight>
  DEVICE f32 weight_from(u32 least, Weight weight) {
    f32 total = 0;
    for_each([&](f32 x, int) {
      if (sort_key(x) >= least) total += weight(x);
    });
    const auto add = [](u64 x, u64 y) { return u64(as<u32>(as<f32>(u32(x)) + as<f32>(u32(y)))); };
    return as<f32>(u32(across_threads(as<u32>(total), add)));
  }

  template <class Weight>
  DEVICE int race(u32 least, u64 noise, Weight weight) {
    constexpr f32 kHopeless = 1e-9f;  // No noise lifts it above the largest logit, whose weight is 1.
    u64 best = 0;
    for_each([&](f32 x, int position) {
      if (sort_key(x) < least || weight(x) < kHopeless) return;
      const f32 uniform = (f32(u32(mixed(noise + position) >> 41)) + 0.5f) * 0x1p-23f;
      best = max(best, entry(as<u32>(__fdividef(weight(x), -logf(uniform))), position));
    });
    return position_of(greatest(best));
  }

 private:
  /// Calls `visit(logit, position)` for this thread's share.
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    constexpr int kStride = kBlocks * kThreads * kWidth, kAhead = kWidth > 2 ? 2 : 8;
    ROLLED for (int first = (Blocks::rank() * kThreads + threadIdx.x) * kWidth; first < p_.length;
                first += kAhead * kStride) {
      Vec<Parameters::logits_type::Type, kWidth> loaded[kAhead] = {};
      UNROLL
      for (int j = 0; j < kAhead; ++j) {
        if (first + j * kStride < p_.length)
          loaded[j] = load<kWidth>(p_.logits, {0, 0, Blocks::index(), first + j * kStride});
      }
      UNROLL
      for (int j = 0; j < kAhead; ++j) {
        if (first + j * kStride >= p_.length) break;
        UNROLL
        for (int i = 0; i < kWidth; ++i) visit(widen(loaded[j].at[i]), first + j * kStride + i);
      }
    }
  }

  /// Zero must be the identity of `combine`. Two buffers take turns, so that one barrier is enough.
  template <class Combine>
  DEVICE u64 across_threads(u64 x, Combine combine) {
    constexpr int kWarps = kThreads / 32;
    __shared__ u64 parts[2][kBlocks * kWarps];
    const int lane = threadIdx.x % 32;
    const auto across_warp = [&](u64 y) {
      UNROLL
      for (int distance = 16; distance > 0; distance /= 2) y = combine(y, __shfl_xor_sync(~0u, y, distance));
      return y;
    };
    turn_ ^= 1;
    x = across_warp(x);
    if (lane < kBlocks) Blocks::in_block(parts[turn_], lane)[Blocks::rank() * kWarps + threadIdx.x / 32] = x;
    Blocks::sync();
    x = 0;
    for (int part = lane; part < kBlocks * kWarps; part += 32) x = combine(x, parts[turn_][part]);
    return across_warp(x);
  }

  DEVICE u64 greatest(u64 x) {
    return across_threads(x, [](u64 a, u64 b) { return max(a, b); });
  }

  const Parameters& p_;
  int turn_ = 0;
};

/// A template, so that the members that only `ops::Sample` has are looked up only then.
template <class Arguments>
DEVICE int choose(const Arguments& p, LogitRow& row) {
  if constexpr (kDraws) {
    const auto setting = [](const auto& tensor) { return *element(tensor, {0, 0, 0, Blocks::index()}); };
    const f32 temperature = setting(p.temperature);
    const u64 first = row.first_largest();
    const f32 largest = value_of(u32(first >> 32));
    if (!(temperature > 0) || !is_finite(largest)) return position_of(first);

    const i64 top_k = setting(p.top_k);
    const f32 top_p = setting(p.top_p);
    const u64 noise = mixed(mixed(mixed(i64(setting(p.seed))) + Blocks::index()) + i64(setting(p.counter)));
    const f32 sharpness = fminf(kLog2E / temperature, 1e38f);
    const auto weight = [&](f32 x) { return fast_exp2((x - largest) * sharpness); };
    u32 least = sort_key(lowest<f32>()) + 1;
    if (top_k > 0 && top_k < p.length) least = max(least, row.kth_key(u32(top_k)));
    if (!(top_p < 1)) return row.race(least, noise, weight);
    const f32 allowed = top_p * row.weight_from(least, weight);
    for (;;) {
      const int winner = row.race(least, noise, weight);
      const f32 logit = row.at(winner);
      least = sort_key(logit) + 1;
      if (logit == largest || row.weight_from(least, weight) < allowed) return winner;
    }
  } else {
    return position_of(row.first_largest());
  }
}

extern "C" __global__ void CLUSTER_SIZE __launch_bounds__(kThreads) sample(const __grid_constant__ Parameters p) {
  Blocks::announce();
  Blocks::await_all();
  await_inputs(p);
  LogitRow row(p);
  const int chosen = choose(p, row);
  if (Blocks::rank() == 0 && threadIdx.x == 0) *element(p.out, {0, 0, 0, Blocks::index()}) = chosen;
}
