// How accumulators meet an epilogue's operands. A thread holds fragments of four values: two neighbouring columns in
// each of two rows, eight rows apart.
#pragma once
#include "wgmma_ptx.cuh"
//
#include "wgmma_args.cuh"

/// A row of the output, as a position on each row axis. One that is out of range stands at the origin, so it can be
/// read.
struct Row {
  int index[kMaxRowAxes] = {};
  bool is_valid = false;

  template <class T>
  DEVICE T* in(const StridedArgs& operand) const {
    i64 offset = 0;
    UNROLL
    for (int axis = 0; axis < kMaxRowAxes; ++axis) offset += index[axis] * operand.row_strides[axis];
    return static_cast<T*>(operand.data) + offset;
  }
};

/// Where a fragment lies, and what the kernel has at hand for it.
struct Place {
  const Row* rows;
  int column;
  const f32* column_values;
  const u32* residual;
};

// The kinds of operand. `fetch` only starts loads, so that it can come long before `value`.

template <int kIndex>
struct PerColumn {
  float2 pair;

  template <class Args>
  DEVICE void fetch(const Args&, const Place& at) {
    pair = *reinterpret_cast<const float2*>(at.column_values + kIndex * kChunk);
  }
  DEVICE f32 value(int i) const { return i % 2 ? pair.y : pair.x; }
};

/// A matrix that TMA brings into the slot that the result will leave by.
template <class T>
struct Residual {
  u32 pairs[2];

  template <class Args>
  DEVICE void fetch(const Args&, const Place& at) {
    pairs[0] = at.residual[0], pairs[1] = at.residual[1];
  }
  DEVICE f32 value(int i) const { return widen(T{u16(pairs[i / 2] >> i % 2 * 16)}); }
};

/// `kWidth` is the number of neighbouring columns that one load brings, or zero when all columns are equal.
template <int kIndex, class T, int kWidth>
struct Strided {
  Vec<T, 2> pairs[2];

  template <class Args>
  DEVICE void fetch(const Args& args, const Place& at) {
    const StridedArgs& operand = args.strided[kIndex];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const T* row = at.rows[half].in<T>(operand);
      if constexpr (kWidth == 2) {
        pairs[half] = load_vector<2>(row + min(at.column, args.columns - 2));
      } else {
        UNROLL
        for (int i = 0; i < 2; ++i) {
          pairs[half].at[i] = row[kWidth * min(at.column + i, args.columns - 1) * operand.column_stride];
        }
      }
    }
  }
  DEVICE Wide<T> value(int i) const { return widen(pairs[i / 2].at[i % 2]); }
};

/// One fragment's operands. `Form` has the generated constants, and `Maths` the printed expression.
template <class Form, class Maths, class... Operands>
struct Fragment : Form, Operands... {
  using Result = typename Maths::Result;
  using Args = OutputArgs<Form::kStrided>;

  /// With `kHalo`, rows count through a grid that has padding to the right of and below each image.
  template <bool kHalo>
  static DEVICE Row locate(const Args& args, int batch, int row) {
    Row at;
    at.is_valid = row < args.rows;
    int rest = batch * args.rows + row;
    UNROLL
    for (int axis = Form::kRowAxes - 1; axis > 0; --axis) at.index[axis] = args.row_sizes[axis - 1].split(rest);
    at.index[0] = rest;
    if (kHalo) at.is_valid &= at.index[1] < args.valid_height && at.index[2] < args.valid_width;
    UNROLL
    for (int axis = 0; axis < Form::kRowAxes; ++axis) at.index[axis] = at.is_valid ? at.index[axis] : 0;
    return at;
  }

  DEVICE void fetch(const Args& args, const Place& at) { (Operands::fetch(args, at), ...); }
  DEVICE Wide<Result> result(const f32* acc, int i) const { return Maths::apply(acc[i], Operands::value(i)...); }
  /// One of the two rows, for a 16-bit result.
  DEVICE u32 packed(const f32* acc, int half) const {
    return narrow_pair<Result>(result(acc, 2 * half), result(acc, 2 * half + 1));
  }
};

/// Finishes `kCount` fragments side by side, 8 columns apart, and stores them straight from registers.
template <class Output, int kCount>
struct DirectStrip {
  using Result = typename Output::Result;

  Output fragments[kCount];
  Result* targets[2];
  bool is_valid[2];
  int column;

  /// `first` is the strip's first column.
  DEVICE void fetch(const typename Output::Args& args, const Row (&rows)[2], int first) {
    column = first + lane_index() % 4 * 2;
    UNROLL
    for (int j = 0; j < kCount; ++j) {
      const u32 at = column + j * 8;
      const f32* values = args.column_values + at / kChunk * kChunk * Output::kColumnOperands + at % kChunk;
      fragments[j].fetch(args, {rows, int(at), values, nullptr});
    }
    UNROLL
    for (int half = 0; half < 2; ++half) {
      targets[half] = rows[half].in<Result>(args.direct);
      is_valid[half] = rows[half].is_valid;
    }
  }

  DEVICE void store(const typename Output::Args& args, const f32* acc) const {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (Output::kStoreWidth == 4 && kCount % 2 == 0) {
        UNROLL
        for (int j = 0; j < kCount; j += 2) store_sectors(args, acc, half, j);
      } else {
        UNROLL
        for (int j = 0; j < kCount; ++j) store_pair(args, acc, half, j);
      }
    }
  }

 private:
  /// Neighbouring lanes swap halves of two fragments, so that each instruction writes whole 32-byte sectors.
  DEVICE void store_sectors(const typename Output::Args& args, const f32* acc, int half, int j) const {
    const bool is_odd = lane_index() % 2;
    const u32 left = fragments[j].packed(acc + j * 4, half), right = fragments[j + 1].packed(acc + j * 4 + 4, half);
    const u32 received = __shfl_xor_sync(~0u, is_odd ? left : right, 1);
    const int at = column + j * 8 + is_odd * 6;
    if (is_valid[half] && at < args.columns) {
      *reinterpret_cast<uint2*>(targets[half] + at) = {is_odd ? received : left, is_odd ? right : received};
    }
  }

  DEVICE void store_pair(const typename Output::Args& args, const f32* acc, int half, int j) const {
    const int at = column + j * 8;
    Vec<Result, 2> pair;
    UNROLL
    for (int i = 0; i < 2; ++i) pair.at[i] = narrow<Result>(fragments[j].result(acc + j * 4, 2 * half + i));
    if constexpr (Output::kStoreWidth >= 2) {
      if (is_valid[half] && at < args.columns) store_vector(targets[half] + at, pair);
    } else {
      UNROLL
      for (int i = 0; i < 2; ++i) {
        if (is_valid[half] && at + i < args.columns) targets[half][(at + i) * args.direct.column_stride] = pair.at[i];
      }
    }
  }
};

/// Finishes a warpgroup's 64 by 64 chunk into a slot, in TMA's swizzled layout. The slot holds the residual, if any.
/// `packed` is also left as the register operand of a wgmma, 16 columns an entry.
template <class Output>
DEVICE void finish_chunk(const typename Output::Args& args, const f32* acc, const Row (&rows)[2], int column, u32 slot,
                         const f32* column_values, u32 (&packed)[4][4]) {
  const int lane = lane_index(), pair = lane % 4 * 2;
  const u32 cell = slot + (threadIdx.x % 128 / 32 * 16 + lane % 16) * 128 + (lane / 16 ^ lane % 8) * 16;
  if constexpr (Output::kHasResidual) {
    UNROLL
    for (int i = 0; i < 4; ++i) load_matrices(packed[i], cell ^ i * 32);
  }
  UNROLL
  for (int j = 0; j < 8; ++j) {
    u32* const halves = packed[j / 2] + j % 2 * 2;
    Output fragment;
    fragment.fetch(args, {rows, column + j * 8 + pair, column_values + j * 8 + pair, halves});
    UNROLL
    for (int half = 0; half < 2; ++half) halves[half] = fragment.packed(acc + j * 4, half);
  }
  if constexpr (Output::kIsStored) {
    UNROLL
    for (int i = 0; i < 4; ++i) store_matrices(cell ^ i * 32, packed[i]);
    fence_async_reads();
  }
}
