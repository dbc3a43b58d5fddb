// A layer or RMS norm, fused into the GEMMs before and after it.
//
// The first GEMM's epilogue sums each row's values and their squares. The second GEMM multiplies the unnormalised rows
// by weights that hold the norm's gain and centring, and scales each row of accumulators by the inverse deviation. That
// is inaccurate for a nearly flat row, whose mean dwarfs its deviation, so such a row is centred and multiplied without
// the tensor cores. A thread has two rows, eight apart, and shares them with three neighbouring lanes.
#pragma once
#include "gemm/sm90/epilogue.cuh"

constexpr bool kMeasuresRows = kNormPart == NormPart::measure, kStoresNorm = kNormPart == NormPart::apply_and_store;
constexpr bool kAppliesNorm = kNormPart == NormPart::apply || kStoresNorm;

struct RowSums {
  float2 of_row[2] = {};

  template <class Value, int kCount>
  DEVICE void add(int half, const Value (&values)[kCount], bool are_inside) {
    if constexpr (kMeasuresRows) {
      UNROLL
      for (const f32 value : values) {
        if (are_inside) {
          of_row[half].x += value;
          of_row[half].y = fmaf(value, value, of_row[half].y);
        }
      }
    }
  }

  DEVICE void add_across_lanes() {
    UNROLL
    for (float2& sums : of_row) {
      UNROLL
      for (int distance = 1; distance < 4; distance *= 2) {
        sums.x += __shfl_xor_sync(~0u, sums.x, distance);
        sums.y += __shfl_xor_sync(~0u, sums.y, distance);
      }
    }
  }

  static DEVICE int pairs_of_parts(const NormArgs& norm) { return (norm.parts + 1) / 2; }

  DEVICE void store(const NormArgs& norm, int first_row, int rows, int part) {
    add_across_lanes();
    const int half = lane_index() % 4, row = first_row + half * 8;
    if (half < 2 && row < rows) {
      float2* const to = reinterpret_cast<float2*>(norm.sums) + i64(row) * 2 * pairs_of_parts(norm) + part;
      to[0] = half == 0 ? of_row[0] : of_row[1];
      if (part + 1 == norm.parts && part % 2 == 0) to[1] = {};
    }
    __syncwarp();
  }

  /// Loads go out in batches, so that a row of up to 48 parts takes one trip to L2.
  DEVICE void load(const NormArgs& norm, const int (&rows)[2]) {
    constexpr int kBatch = 6;
    const int pairs = pairs_of_parts(norm);
    ROLLED for (int first = 0; first < pairs; first += 4 * kBatch) {
      float4 batch[2 * kBatch] = {};
      UNROLL
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int pair = first + i / 2 * 4 + lane_index() % 4;
        if (pair < pairs) batch[i] = reinterpret_cast<const float4*>(norm.sums)[i64(rows[i % 2]) * pairs + pair];
      }
      UNROLL
      for (int i = 0; i < 2 * kBatch; ++i) {
        of_row[i % 2].x += batch[i].x + batch[i].z;
        of_row[i % 2].y += batch[i].y + batch[i].w;
      }
    }
    add_across_lanes();
  }
};

/// A row of the norm's input, as it was stored.
template <class T>
struct StoredRow {
  const NormArgs& norm;
  int row;

  DEVICE const T* data() const { return static_cast<const T*>(norm.input) + i64(row) * norm.length; }
  template <class Term>
  DEVICE f32 mean_of(Term term) const {
    f32 sum = 0;
    ROLLED for (int i = 0; i < norm.length; ++i) sum += term(widen(data()[i]));
    return sum / f32(norm.length);
  }
  /// Taken relative to the first element, so that a flat row has no deviation at all.
  DEVICE f32 mean() const {
    const f32 first = widen(data()[0]);
    return norm.centers ? first + mean_of([&](f32 x) { return x - first; }) : 0.f;
  }
};

struct RowStatistics {
  f32 mean, factor;
  /// The mean dwarfs the deviation, so cancelling it in the weights would leave too much rounding error.
  bool is_nearly_flat;

  RowStatistics() = default;
  template <class T>
  DEVICE RowStatistics(const StoredRow<T>& stored, float2 sums) {
    constexpr f32 kFlatness = is_same<T, f16> ? 0x1p-12f : 0x1p-8f;
    // The sums were taken before the row was rounded, which may have overflowed.
    constexpr f32 kOverflow = is_same<T, f16> ? 65504.f * 65504.f : 3e38f;
    const f32 share = 1.f / f32(stored.norm.length);
    mean = stored.norm.centers ? sums.x * share : 0.f;
    f32 variance = fmaf(-mean, mean, sums.y * share);
    is_nearly_flat = false;
    if (variance < kFlatness * mean * mean || sums.y >= kOverflow) {
      mean = stored.mean();
      variance = stored.mean_of([&](f32 x) { return (x - mean) * (x - mean); });
      is_nearly_flat = variance < kFlatness * mean * mean;
    }
    factor = rsqrtf(variance + stored.norm.epsilon);
  }
};

/// Eight columns of a thread's rows, on their way to the norm's own result.
template <class T, int kCount>
struct NormPiece {
  Vec<T, 8> of_row[kCount];
  Vec<f32, 16> affine;

  DEVICE void load(const NormArgs& norm, const int (&rows)[kCount], int vector) {
    UNROLL
    for (int i = 0; i < kCount; ++i)
      of_row[i] = load_vector<8>(static_cast<const T*>(norm.input) + i64(rows[i]) * norm.length + vector * 8);
    affine = load_vector<16>(norm.affine + vector * 16);
  }

  DEVICE void store(const NormArgs& norm, int which, int row, int vector, RowStatistics statistics) const {
    f32 values[8];
    UNROLL
    for (int i = 0; i < 8; ++i) {
      const f32 normal = (widen(of_row[which].at[i]) - statistics.mean) * statistics.factor;
      values[i] = fmaf(normal, affine.at[i], affine.at[8 + i]);
    }
    Vec<u32, 4> words;
    UNROLL
    for (int i = 0; i < 4; ++i) words.at[i] = narrow_word<T>(values + 2 * i);
    store_vector(reinterpret_cast<u32*>(static_cast<T*>(norm.output) + i64(row) * norm.length + vector * 8), words);
  }
};

DEVICE void prefetch_affine(const NormArgs& norm) {
  if (threadIdx.x * 16 < norm.length) asm volatile("prefetch.global.L2 [%0];" ::"l"(norm.affine + threadIdx.x * 32));
}

/// Sets the factors for the accumulators of each row tile's two rows. A negative one marks a nearly flat row. With
/// `kStoresNorm`, it also stores this block's `part` of the normalised rows. Trips to L2 are what that costs, so a
/// large tile, which has registers to spare here, loads several pieces at once.
template <class T, int kTiles>
DEVICE void apply_norm(const NormArgs& norm, int first_row, int row_count, int part, f32 (&factors)[kTiles][2]) {
  constexpr int kAtOnce = kRegisters > 168 ? 2 : 1;
  const auto row_of = [&](int i) { return first_row + i / 2 * 64 + i % 2 * 8; };
  int rows[2 * kTiles];
  UNROLL
  for (int i = 0; i < 2 * kTiles; ++i) rows[i] = min(row_of(i), row_count - 1);
  const int end = min((part + 1) * norm.vectors_each, norm.length / 8);
  int vector = part * norm.vectors_each + lane_index() % 4;
  NormPiece<T, 2 * kTiles> pieces[kAtOnce] = {};
  const auto load_pieces = [&] {
    UNROLL
    for (int j = 0; j < kAtOnce; ++j) {
      if (vector + 4 * j < end) pieces[j].load(norm, rows, vector + 4 * j);
    }
  };
  if (kStoresNorm) load_pieces();

  RowStatistics statistics[2 * kTiles];
  UNROLL
  for (int i = 0; i < 2 * kTiles; i += 2) {
    RowSums sums;
    sums.load(norm, {rows[i], rows[i + 1]});
    UNROLL
    for (int half = 0; half < 2; ++half) statistics[i + half] = {StoredRow<T>{norm, rows[i + half]}, sums.of_row[half]};
  }
  ROLLED while (kStoresNorm && vector < end) {
    UNROLL
    for (int k = 0; k < kAtOnce * 2 * kTiles; ++k) {
      const int j = k % kAtOnce, i = k / kAtOnce;
      if (vector + 4 * j < end && row_of(i) < row_count)
        pieces[j].store(norm, i, rows[i], vector + 4 * j, statistics[i]);
    }
    vector += 4 * kAtOnce;
    load_pieces();
  }
  __syncwarp();
  UNROLL
  for (int i = 0; i < 2 * kTiles; ++i)
    factors[i / 2][i % 2] = statistics[i].factor * (statistics[i].is_nearly_flat ? -norm.unscale : norm.unscale);
}
