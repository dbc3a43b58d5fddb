// A few rows of FP32 by a matrix that is read in its own type and layout.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/streaming/float_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/streaming/streaming-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// The first `count` elements, then zeros.
template <class T>
HWY_NOINLINE V load_part(const T* source, int64_t count) {
  T elements[kLanes] = {};
  __builtin_memcpy(elements, source, count * sizeof(T));
  return load_as_float(elements);
}

/// The products of `kRows` rows of x with four rows of the matrix, which may repeat.
template <class T, int kRows>
HWY_INLINE void dot_four(const FloatRows& p, const T* const (&rows)[4], float* out, int64_t out_pitch) {
  V sums[kRows][4];
  CAMSHAFT_UNROLL for (auto& line : sums) { CAMSHAFT_UNROLL for (V& sum : line) sum = hn::Zero(df); }
  // Short rows are fetched a page ahead, and long ones a turn ahead.
  const int64_t ahead = 4 * p.pitch * HWY_MAX(kFetchAhead / HWY_MAX(4 * p.pitch * int64_t{sizeof(T)}, 1), 1);
  int64_t k = 0;
  for (; k + kLanes <= p.columns; k += kLanes) {
    CAMSHAFT_UNROLL for (int i = 0; i < 4; ++i) {
      __builtin_prefetch(rows[i] + k + ahead, 0, 2);
      if (p.next != 0) __builtin_prefetch(reinterpret_cast<const char*>(rows[i] + k) + p.next, 0, 2);
      const V row = load_as_float(rows[i] + k);
      CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][i] =
          hn::MulAdd(row, load(p.x + r * p.x_pitch + k), sums[r][i]);
    }
  }
  if (k < p.columns) {
    float rest[4][kLanes];
    for (int i = 0; i < 4; ++i) store(load_part(rows[i] + k, p.columns - k), rest[i]);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V x = load_first(p.x + r * p.x_pitch + k, p.columns - k);
      CAMSHAFT_UNROLL for (int i = 0; i < 4; ++i) sums[r][i] = hn::MulAdd(load(rest[i]), x, sums[r][i]);
    }
  }
  CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) store_four_sums(sums[r], out + r * out_pitch);
}

template <class T, int kRows>
struct Dot {
  static void run(const FloatRows& original) {
    const FloatRows p = original;  // A copy, which the stores cannot alias.
    for (int64_t first = 0; first < p.rows; first += 4) {
      const T* rows[4];
      CAMSHAFT_UNROLL for (int i = 0; i < 4; ++i) rows[i] =
          static_cast<const T*>(p.matrix) + HWY_MIN(first + i, p.rows - 1) * p.pitch;
      float last[kRows][4];
      const bool is_whole = first + 4 <= p.rows;
      dot_four<T, kRows>(p, rows, is_whole ? p.out + first : last[0], is_whole ? p.out_pitch : 4);
      for (int r = 0; !is_whole && r < kRows; ++r)
        __builtin_memcpy(p.out + r * p.out_pitch + first, last[r], (p.rows - first) * sizeof(float));
    }
  }
};

template <class T, int kRows>
struct Weigh {
  /// Rows are taken in runs of this many, so that a wide matrix is read in few streams, and sums stay short.
  static constexpr int64_t kRun = 32;

  /// `count` is the width of the last vector.
  template <int kVectors, bool kIsWhole>
  static HWY_INLINE void strip(const FloatRows& p, int64_t first, int64_t column, int64_t count = kLanes) {
    V sums[kRows][kVectors];
    CAMSHAFT_UNROLL for (auto& line : sums) { CAMSHAFT_UNROLL for (V& sum : line) sum = hn::Zero(df); }
    const int64_t pitch_bytes = p.pitch * int64_t{sizeof(T)};
    const int64_t ahead = p.next != 0 ? p.next : pitch_bytes <= 1024 ? kRun * pitch_bytes : 256;
    for (int64_t row = first; row < HWY_MIN(first + kRun, p.rows); ++row) {
      const T* source = static_cast<const T*>(p.matrix) + row * p.pitch + column;
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(T) % 64 == 0)
          __builtin_prefetch(reinterpret_cast<const char*>(source + v * kLanes) + ahead, 0, 2);
        const V values = kIsWhole ? load_as_float(source + v * kLanes) : load_part(source, count);
        CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            hn::MulAdd(splat(p.x[r * p.x_pitch + row]), values, sums[r][v]);
      }
    }
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* out = p.out + r * p.out_pitch + column + v * kLanes;
        if (kIsWhole) store(first > 0 ? sums[r][v] + load(out) : sums[r][v], out);
        if (!kIsWhole) store_first(first > 0 ? sums[r][v] + load_first(out, count) : sums[r][v], out, count);
      }
    }
  }

  static void run(const FloatRows& original) {
    constexpr int kVectors = kRows * 5 + 1 <= kRegisters ? 4 : 2;
    const FloatRows p = original;
    for (int64_t first = 0; first == 0 || first < p.rows; first += kRun) {
      int64_t column = 0;
      for (; column + kVectors * kLanes <= p.columns; column += kVectors * kLanes)
        strip<kVectors, true>(p, first, column);
      for (; column + kLanes <= p.columns; column += kLanes) strip<1, true>(p, first, column);
      if (column < p.columns) strip<1, false>(p, first, column, p.columns - column);
    }
  }
};

template <template <class, int> class Loop, class T>
void by_rows(const FloatRows& rows) {
  constexpr void (*kLoops[kMostFewRows])(const FloatRows&) = {Loop<T, 1>::run, Loop<T, 2>::run, Loop<T, 3>::run,
                                                              Loop<T, 4>::run};
  kLoops[rows.x_rows - 1](rows);
}

template <class T>
void widen(const void* source, int64_t count, float* target) {
  const T* elements = static_cast<const T*>(source);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    __builtin_prefetch(elements + i + kFetchAhead / 2, 0, 2);
    store(load_as_float(elements + i), target + i);
  }
  if (i < count) store_first(load_part(elements + i, count - i), target + i, count - i);
}

template <class T>
constexpr FloatRowLoops kLoops = {by_rows<Dot, T>, by_rows<Weigh, T>, widen<T>};

}  // namespace

extern const FloatRowLoops float_row_loops[3] = {kLoops<float>, kLoops<Fp16>, kLoops<uint16_t>};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
