// `ops::QuantizeRows`, after the norm or the maths that makes the rows. Each row is read once and held in registers.
// norm/quantize_rows.cpp defines the constants and `Parameters`.
#pragma once
#include "norm/rows.cuh"
#include "primitives/maths.cuh"
#include "primitives/warp_mma.cuh"

/// `ops::QuantizeRows::rotate`, and the division by the block's size. A block is the pieces of neighbouring lanes.
DEVICE void rotate(f32 (&x)[kWidth]) {
  const f32 share = 1.f / kBlock, upper_share = kBlock > 8 && threadIdx.x % 2 != 0 ? -share : share;
  UNROLL
  for (int i = 0; i < kWidth; ++i) x[i] *= (i < 4 ? share : upper_share) * (i % 4 == 3 ? -1.f : 1.f);
  UNROLL
  for (int distance = 1; distance < kWidth; distance *= 2) {
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if ((i & distance) != 0) continue;
      const f32 sum = x[i] + x[i ^ distance];
      x[i ^ distance] = x[i] - x[i ^ distance];
      x[i] = sum;
    }
  }
  UNROLL
  for (int distance = 1; distance < kBlock / kWidth; distance *= 2) {
    const f32 sign = (threadIdx.x & distance) != 0 ? -1.f : 1.f;
    UNROLL
    for (int i = 0; i < kWidth; ++i) x[i] = fmaf(x[i], sign, __shfl_xor_sync(~0u, x[i], distance));
  }
}

/// The same for blocks of 32 elements of 16 bits, as products with a matrix of +-1/32. Four lanes hold a block, just as
/// they hold a row of a tensor core's operand, and a thread's two pieces are its two rows.
template <class Half>
DEVICE void rotate_two(const Vec<u32, 4> (&pieces)[2], f32 (&first)[8], f32 (&second)[8]) {
  constexpr u32 kLowSign = 0x8000, kHighSign = 0x80000000, kSigns = kLowSign | kHighSign;
  const u32 lane = threadIdx.x % 4, column = threadIdx.x % 32 / 4;
  // An entry's sign is the parity of the bits that its row and column share, each counted as 8 * lane + element.
  const u32 entries =
      narrow_pair<Half>(1.f / 32, 1.f / 32) ^ (__popc(lane & column / 2) % 2 * kSigns) ^ (column % 2 * kHighSign);
  UNROLL
  for (int pair = 0; pair < 4; ++pair) {
    f32 sums[4] = {};
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 low = half == 0 ? entries : entries ^ ((lane ^ pair / 2) % 2 * kSigns);
      const u32 high = low ^ kHighSign ^ (pair % 2 * kSigns);
      const int word = 2 * half;
      warp_mma<Half>(sums, {pieces[0].at[word], pieces[1].at[word], pieces[0].at[word + 1], pieces[1].at[word + 1]},
                     low, high);
    }
    UNROLL
    for (int i = 0; i < 2; ++i) {
      first[2 * pair + i] = sums[i];
      second[2 * pair + i] = sums[2 + i];
    }
  }
}

/// `pieces` ends in one of zeros.
template <class Half, int kCount, int kLength>
DEVICE void rotate_pieces(const Vec<Half, kLength> (&pieces)[kCount + 1], f32 (&rotated)[kCount][kLength]) {
  UNROLL
  for (int item = 0; item < kCount; item += 2) {
    const Vec<u32, 4> two[] = {as<Vec<u32, 4>>(pieces[item]), as<Vec<u32, 4>>(pieces[item + 1])};
    f32 spare[kLength];
    rotate_two<Half>(two, rotated[item], item + 1 < kCount ? rotated[item + 1] : spare);
  }
}

/// The values are finite, and within the range of `Step` once they are scaled.
DEVICE Vec<Step, kWidth> steps_of(const f32 (&x)[kWidth], f32 factor) {
  Vec<Step, kWidth> steps;
  if constexpr (is_same<Step, i8> && kWidth % 4 == 0) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low byte, and is quicker than a conversion.
    const auto step = [&](int i) { return as<u32>(__fmul_rn(x[i], factor) + 12582912.f); };
    Vec<u32, tiles_of(kWidth, 4)> words;
    UNROLL
    for (int i = 0; i + 3 < kWidth; i += 4) {
      const u32 low = __byte_perm(step(i), step(i + 1), 0x40), high = __byte_perm(step(i + 2), step(i + 3), 0x40);
      words.at[i / 4] = __byte_perm(low, high, 0x5410);
    }
    memcpy(&steps, &words, sizeof(steps));
  } else {
    UNROLL
    for (int i = 0; i < kWidth; ++i) steps.at[i] = narrow<Step>(is_float<Step> ? x[i] * factor : rintf(x[i] * factor));
  }
  return steps;
}

/// It is a template so that what a layer lacks is never compiled.
template <class Arguments, class Element = Result>
DEVICE void quantize(const Arguments& p) {
  // The last rows that the kernel before wrote are the likeliest to be in L2, and the next kernel starts on the first.
  RowReader reader(p, gridDim.x - 1 - blockIdx.x);
  Pieces& row = reader.row;
  if (!reader.read()) return;
  const Affine affine = kNormalises ? normalise(row, p.length) : Affine{1.f, -0.f};
  Vec<Result, kWidth> results[kItems + 1] = {};
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    if (!row.held[item]) continue;
    results[item] = reader.results(item, affine);
    if constexpr (Arguments::stores_head) {
      if (!reader.is_spare()) store<kWidth>(p.out, reader.at(item), results[item]);
    }
  }
  constexpr bool kHasTensorCores = is_same<Result, f16> || (is_same<Result, bf16> && CAMSHAFT_ARCH >= 800);
  if constexpr (kBlock == 32 && kHasTensorCores && !Arguments::has_factors) {
    rotate_pieces<Element, kItems>(results, row.at);
  } else {
    UNROLL
    for (int item = 0; item < kItems; ++item) {
      UNROLL
      for (int i = 0; i < kWidth; ++i) row.at[item][i] = widen(results[item].at[i]);
      if constexpr (Arguments::has_factors) {
        const auto factors = row.held[item] ? load<kWidth>(p.factors, reader.at(item)) : Vec<f32, kWidth>{};
        UNROLL
        for (int i = 0; i < kWidth; ++i) row.at[item][i] *= factors.at[i];
      }
      if constexpr (kBlock > 1) rotate(row.at[item]);
    }
  }

  const auto larger = [](f32 x, f32 y) { return op_max(x, y); };
  const f32 most = row.fold<2>(kLeastMagnitude, larger, [](f32 x) { return fabsf(x); });
  if (reader.is_spare()) return;
  const bool is_finite = most < highest<f32>();
  if (reader.first.i3 == 0) *element(p.scales, reader.first) = is_finite ? most / kMostSteps : most - most;
  const f32 factor = kMostSteps / most;
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    if (!row.held[item]) continue;
    store<kWidth>(p.steps, reader.at(item), is_finite ? steps_of(row.at[item], factor) : Vec<Step, kWidth>{});
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) quantize_rows(const Parameters p) { quantize(p); }
