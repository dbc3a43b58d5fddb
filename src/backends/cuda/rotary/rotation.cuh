// One thread's share of `ops::Rotary`. `Rotation` is the struct that rotary/rotation.cpp generates.
//
// kRowThreads threads share a row, and each takes two pieces of kWidth columns: one from each half of the rotated
// columns, or of the others.
#pragma once
#include "operands/four_axes.cuh"

template <class Rotation>
class RowRotation {
  static constexpr int kRowThreads = Rotation::kRowThreads, kWidth = Rotation::kWidth, kColumns = Rotation::kColumns;
  static constexpr int kRotated = Rotation::kRotated;
  static constexpr bool kInterleaved = Rotation::kInterleaved, kTablesByPair = Rotation::kTablesByPair;
  static constexpr int kShare = kTablesByPair && kInterleaved ? 2 : 1;

 public:
  static DEVICE bool has_columns() { return kColumns == 2 * kRowThreads * kWidth || position() < kColumns / 2; }
  /// Where a piece starts.
  static DEVICE int column(int side) {
    if (!has_columns()) return 0;
    return is_rotated() ? position() + side * kRotated / 2 : position() + (kRotated + side * (kColumns - kRotated)) / 2;
  }

  /// Starts loading the tables and gains of a row.
  DEVICE void fetch(const Rotation& rotation, int i0, int i1, int i2) {
    UNROLL
    for (int side = 0; side < 2; ++side) {
      const int first = (is_rotated() ? position() : 0) + (kTablesByPair && !kInterleaved ? 0 : side * kRotated / 2);
      cos_[side] = load<kWidth / kShare>(rotation.cos, {i0, i1, i2, first / kShare});
      sin_[side] = load<kWidth / kShare>(rotation.sin, {i0, i1, i2, first / kShare});
      if (Rotation::kNormalizes) gains_[side] = load<kWidth>(rotation.gain, {i0, i1, i2, column(side)});
    }
  }

  /// A whole warp calls it.
  template <class Type>
  DEVICE void apply(const Vec<Type, kWidth> (&pieces)[2], f32 (&y)[2][kWidth]) const {
    f32 x[2][kWidth], squares = 0;
    UNROLL
    for (int i = 0; i < 2 * kWidth; ++i) {
      const f32 value = x[i / kWidth][i % kWidth] = widen(pieces[i / kWidth].at[i % kWidth]);
      squares = fmaf(value, value, squares);
    }
    if (Rotation::kNormalizes) {
      const f32 total = across_lanes<kRowThreads>(has_columns() ? squares : 0.f, Sum());
      const f32 factor = rsqrtf(total * (1.f / kColumns) + as<f32>(int{Rotation::kEpsilonBits}));
      UNROLL
      for (int i = 0; i < 2 * kWidth; ++i) {
        f32& value = x[i / kWidth][i % kWidth];
        value = value * factor * widen(gains_[i / kWidth].at[i % kWidth]);
      }
    }
    UNROLL
    for (int side = 0; side < 2; ++side) {
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const f32 other = kInterleaved ? x[side][(i ^ 1) % kWidth] : x[1 - side][i];
        const bool is_first = (kInterleaved ? i % 2 : side) == 0;
        const f32 cos = widen(cos_[side].at[i / kShare]), sin = widen(sin_[side].at[i / kShare]);
        y[side][i] = is_rotated() ? fmaf(x[side][i], cos, (is_first ? -other : other) * sin) : x[side][i];
      }
    }
  }

  /// Stores this thread's pieces of the row at `at`, through the layer's epilogue.
  template <class Epilogue, class Tensor>
  static DEVICE void store(const Epilogue& epilogue, const Tensor& out, At at, const f32 (&y)[2][kWidth]) {
    if (!has_columns()) return;
    UNROLL
    for (int side = 0; side < 2; ++side) {
      at.i3 = column(side);
      typename Epilogue::template Values<kWidth> operands;
      epilogue.load_early(operands, at);
      epilogue.load_late(operands, at);
      store_result(epilogue, operands, out, at, y[side]);
    }
  }

 private:
  static DEVICE int position() { return threadIdx.x % kRowThreads * kWidth; }
  static DEVICE bool is_rotated() { return kRotated == 2 * kRowThreads * kWidth || position() < kRotated / 2; }

  Vec<typename Rotation::cos_type::Type, kWidth / kShare> cos_[2];
  Vec<typename Rotation::sin_type::Type, kWidth / kShare> sin_[2];
  Vec<typename Rotation::gain_type::Type, kWidth> gains_[2];
};
