// GEMM microkernels for Intel AMX, on gathered rows. Tile registers 0 to 3 hold two by two blocks of 16x16 sums, 4 and
// 5 hold A, and 6 and 7 hold B.
#if defined(CAMSHAFT_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_AMX_INL_H
#undef CAMSHAFT_AMX_INL_H
#else
#define CAMSHAFT_AMX_INL_H
#endif

#include "backends/cpu/simd/tiles-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace amx {

/// Each register is this many rows of this many words.
constexpr int64_t kSide = 16;

/// Another library may have changed this thread's configuration, or released it.
HWY_INLINE void configure() {
  struct alignas(64) Configuration {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
  };
  static constexpr Configuration kConfiguration;
  asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
}

template <int kRegister>
HWY_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kRegister));
}

template <int kRegister>
HWY_INLINE void load(const float* first, int64_t pitch) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(first), "r"(pitch), "i"(kRegister) : "memory");
}

template <int kRegister>
HWY_INLINE void store(float* first, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(first), "r"(pitch), "i"(kRegister) : "memory");
}

/// `T` is the activations' type, with `uint16_t` for BF16.
template <class T, int kRow, int kColumn>
HWY_INLINE void multiply_add() {
#define CAMSHAFT_AMX(name) \
  asm volatile(name " %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(6 + kColumn), "i"(4 + kRow), "i"(2 * kRow + kColumn))
  if constexpr (std::is_same_v<T, uint8_t>) CAMSHAFT_AMX("tdpbusd");
  if constexpr (std::is_same_v<T, int8_t>) CAMSHAFT_AMX("tdpbssd");
  if constexpr (std::is_same_v<T, uint16_t>) CAMSHAFT_AMX("tdpbf16ps");
#undef CAMSHAFT_AMX
}

template <class T, int kHeight, int kWidth>
HWY_INLINE void add_steps(const float* a, int64_t a_pitch, const float* b) {
  load<4>(a, a_pitch);
  load<6>(b, kWidth * kSide);
  multiply_add<T, 0, 0>();
  if (kWidth > 1) {
    load<7>(b + kSide, kWidth * kSide);
    multiply_add<T, 0, 1>();
  }
  if (kHeight > 1) {
    load<5>(a + kSide * a_pitch, a_pitch);
    multiply_add<T, 1, 0>();
  }
  if (kHeight > 1 && kWidth > 1) multiply_add<T, 1, 1>();
}

/// Computes up to `kHeight` registers' rows, from `row` on. `tail` holds the last steps of the weights, then zeros.
template <class T, int kHeight, int kWidth>
HWY_INLINE void multiply_rows(const Tile& tile, int64_t row, int64_t rows, const float* tail, int64_t prefetches) {
  constexpr int64_t kColumns = kWidth * kSide;
  const auto *a = static_cast<const float*>(tile.a[row]), *b = static_cast<const float*>(tile.b);
  const int64_t k_size = tile.k_size, pitch = gathered_pitch(k_size, 1);
  const std::byte* ahead = tile.prefetch;
  clear<0>();
  clear<1>();
  clear<2>();
  clear<3>();
  for (int64_t k = 0; k < k_size; k += kSide) {
    add_steps<T, kHeight, kWidth>(a + k, pitch, k + kSide <= k_size ? b + k * kColumns : tail);
    for (int64_t i = 0; i < prefetches; ++i, ahead += 64) __builtin_prefetch(ahead, 0, 2);
  }
  tile.prefetch = ahead;

  HWY_ALIGN float spilled[kHeight * kSide * kColumns];
  const bool is_whole = rows == kHeight * kSide && tile.columns == kColumns;
  float* c = is_whole ? static_cast<float*>(tile.c) + row * tile.c_pitch : spilled;
  const int64_t c_pitch = is_whole ? tile.c_pitch : kColumns;
  store<0>(c, c_pitch);
  if (kWidth > 1) store<1>(c + kSide, c_pitch);
  if (kHeight > 1) store<2>(c + kSide * c_pitch, c_pitch);
  if (kHeight > 1 && kWidth > 1) store<3>(c + kSide * c_pitch + kSide, c_pitch);
  if (!is_whole) store_ragged<Integers>(tile, row, rows, spilled, kColumns);
}

/// It takes any number of rows, and neither accumulates nor applies a `TileEpilogue`.
template <class T, int kWidth>
void multiply(const Tile& tile, int64_t first, int64_t end) {
  HWY_ALIGN float tail[kSide * kWidth * kSide];
  if (const int64_t rest = tile.k_size % kSide * kWidth * kSide; rest > 0) {
    __builtin_memset(tail, 0, sizeof(tail));
    __builtin_memcpy(tail, static_cast<const float*>(tile.b) + tile.k_size * kWidth * kSide - rest, rest * 4);
  }
  const int64_t prefetches = kSide * kWidth / ((end - first - 1) / (2 * kSide) + 1);
  for (int64_t row = first; row < end; row += 2 * kSide) {
    const int64_t rows = HWY_MIN(end - row, 2 * kSide);
    if (rows > kSide) {
      multiply_rows<T, 2, kWidth>(tile, row, rows, tail, prefetches);
    } else {
      multiply_rows<T, 1, kWidth>(tile, row, rows, tail, prefetches);
    }
  }
}

inline void gather(const Gathering& rows) {
  configure();
  gather_rows(rows);
}

}  // namespace amx

template <class T>
constexpr TileLoops kAmxLoops = {.lanes = kLanes,
                                 .tile = {{amx::multiply<T, 1>, amx::multiply<T, 2>}},
                                 .gather = amx::gather,
                                 .gathered_copies = 1,
                                 .row_grain = amx::kSide,
                                 .speed = 5};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
#endif

#endif
