// The register-blocked GEMM microkernel, for any arithmetic on 4-byte elements.
#if defined(CAMSHAFT_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_TILES_INL_H
#undef CAMSHAFT_TILES_INL_H
#else
#define CAMSHAFT_TILES_INL_H
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

/// Stores sums whose rows end in part of a vector.
template <class Arithmetic>
HWY_NOINLINE void store_ragged(const Tile& tile, int64_t first, int64_t rows, const float* sums, int64_t pitch) {
  for (int64_t row = first; row < first + rows; ++row, sums += pitch) {
    for (int64_t column = 0; column < tile.columns; column += kLanes) {
      const int64_t count = HWY_MIN(kLanes, tile.columns - column);
      float* c = static_cast<float*>(tile.c) + row * tile.c_pitch + column;
      V sum = load(sums + column);
      if (tile.accumulate) sum = Arithmetic::add(sum, load_first(c, count));
      sum = apply_first<Arithmetic>(tile.tile_epilogue, row, column, sum, count);
      if (count == kLanes) {
        store(sum, c);
      } else {
        store_first(sum, c, count);
      }
    }
  }
}

/// Each word has the bits of `flipped` inverted. It may write a vector past the last row.
HWY_INLINE void gather_rows(const Gathering& original, V flipped = hn::Zero(df)) {
  const Gathering rows = original;  // A copy, which the stores cannot alias.
  const int64_t whole = rows.k_size / kLanes * kLanes, k_size = rows.taps * rows.k_size, padded = padded_k_size(k_size);
  for (int64_t r = 0; r < rows.rows; ++r) {
    float* target = rows.target + r * rows.pitch;
    for (int64_t k = k_size / kLanes * kLanes; k < padded; k += kLanes) store(hn::Zero(df), target + k);
    for (int64_t tap = 0; tap < rows.taps; ++tap, target += rows.k_size) {
      const auto* source = static_cast<const float*>(rows.a[tap * rows.rows + r]);
      for (int64_t k = 0; k < whole; k += kLanes) store(hn::Xor(load(source + k), flipped), target + k);
      if (const int64_t rest = rows.k_size - whole; rest > 0) {
        // A masked store is slow on AMD's processors.
        const V last = hn::Xor(load_first(source + whole, rest), flipped);
        store(hn::IfThenElseZero(hn::FirstN(df, rest), last), target + whole);
      }
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_rows(const float* first, int64_t pitch) {
  CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, first += pitch) {
    CAMSHAFT_UNROLL for (int i = 0; i < kVectors * kLanes; i += 16) __builtin_prefetch(first + i);
  }
}

template <class Arithmetic, int kRows, int kVectors>
HWY_INLINE void store_sums(const Tile& tile, int64_t row, V (&sums)[kRows][kVectors]) {
  if (HWY_UNLIKELY(tile.columns != kVectors * kLanes)) {
    float spilled[kRows][kVectors * kLanes];
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], spilled[r] + v * kLanes);
    }
    store_ragged<Arithmetic>(tile, row, kRows, spilled[0], kVectors * kLanes);
    return;
  }
  const int64_t pitch = tile.c_pitch;
  float* c = static_cast<float*>(tile.c) + row * pitch;
  if (tile.accumulate) {
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Arithmetic::add(sums[r][v], load(c + r * pitch + v * kLanes));
      }
    }
  }
  apply<Arithmetic>(tile.tile_epilogue, row, 0, sums);
  CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, c += pitch) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], c + v * kLanes);
  }
}

template <class Arithmetic, int kRows, int kVectors>
HWY_INLINE void add_step(const float* (&a)[kRows], int64_t k, const float* b, V (&sums)[kRows][kVectors]) {
  V weights[kVectors];
  CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
  CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
    const V x = Arithmetic::spread(a[r][k]);
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Arithmetic::multiply_add(x, weights[v], sums[r][v]);
  }
}

template <class Arithmetic, int kRows, int kVectors>
void multiply(const Tile& tile, int64_t first, int64_t end) {
  const std::byte* ahead = tile.prefetch;
  V starts[kVectors];
  CAMSHAFT_UNROLL for (V& start : starts) start = hn::Zero(df);
  constexpr bool kGuards = requires { typename Arithmetic::Header; };
  if constexpr (kGuards) Arithmetic::start(tile, starts);
  for (int64_t row = first; row < end; row = opaque(row + kRows)) {
    V sums[kRows][kVectors];
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = starts[v];
    }
    if (tile.is_cold) {
      prefetch_rows<kRows, kVectors>(static_cast<const float*>(tile.c) + row * tile.c_pitch, tile.c_pitch);
      if (const int64_t pitch = tile.tile_epilogue.residual_pitch; pitch != 0) {
        prefetch_rows<kRows, kVectors>(tile.tile_epilogue.residual + row * pitch, pitch);
      }
    }

    const auto* b = static_cast<const float*>(tile.b);
    const void* const* pointers = tile.a + row;
    for (int64_t taps = tile.taps; taps > 0; --taps, pointers += tile.tap_pitch) {
      const float* a[kRows];
      CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) a[r] = static_cast<const float*>(pointers[r]);
      const int64_t step = opaque(tile.prefetch_step);
      int64_t k = opaque(tile.a_offset);
      const int64_t stop = k + tile.k_size;
      const auto by_twos = [&](const auto& add_two_steps) HWY_ATTR CAMSHAFT_INLINE {
        for (const int64_t last = opaque(stop - 1); k < last; k += 2) {
          __builtin_prefetch(ahead, 0, 2);
          add_two_steps();
          b = opaque(b + 2 * kVectors * kLanes);
          ahead = opaque(ahead + 2 * step);
        }
      };
      if constexpr (kGuards) {
        if (Arithmetic::merges(tile))
          by_twos([&]() HWY_ATTR CAMSHAFT_INLINE { Arithmetic::add_merged(a, k, b, sums); });
      }
      // With few registers a step is short, and the loop's own instructions would be a fifth of all.
      if constexpr (kRegisters == 16 && kRows * kVectors >= 8) {
        by_twos([&]() HWY_ATTR CAMSHAFT_INLINE {
          add_step<Arithmetic>(a, k, b, sums);
          add_step<Arithmetic>(a, k + 1, b + kVectors * kLanes, sums);
        });
      }
      for (; k < stop; ++k) {
        __builtin_prefetch(ahead, 0, 2);
        add_step<Arithmetic>(a, k, b, sums);
        b = opaque(b + kVectors * kLanes);
        ahead = opaque(ahead + step);
      }
    }
    if constexpr (kGuards) {
      CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
        Arithmetic::complete_row(static_cast<const float*>(tile.a[row + r]), tile, sums[r]);
      }
    }
    store_sums<Arithmetic>(tile, row, sums);
  }
  tile.prefetch = ahead;
}

template <class Arithmetic, int kRows, int kVectors>
constexpr TileLoop if_it_fits() {
  if constexpr (kRows * kVectors + kVectors + 1 + Arithmetic::kSpareRegisters <= kRegisters &&
                kVectors <= kRegisters / 8 + 1) {
    return multiply<Arithmetic, kRows, kVectors>;
  } else {
    return nullptr;
  }
}

template <class Arithmetic, size_t... kRows>
constexpr TileLoops make_tile_loops(std::index_sequence<kRows...> /*rows*/) {
  return {.lanes = kLanes,
          .tile = {{if_it_fits<Arithmetic, kRows + 1, 1>(), if_it_fits<Arithmetic, kRows + 1, 2>(),
                    if_it_fits<Arithmetic, kRows + 1, 3>(), if_it_fits<Arithmetic, kRows + 1, 4>()}...},
          .has_fp32_sums = std::is_base_of_v<Reals, Arithmetic>};
}

template <class Arithmetic>
constexpr TileLoops kTileLoops = make_tile_loops<Arithmetic>(std::make_index_sequence<kMaxTileRows>());

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();

#endif
