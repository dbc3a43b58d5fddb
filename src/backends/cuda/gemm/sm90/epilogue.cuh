// The epilogue of the wgmma kernels. A thread holds its accumulators as fragments of four values: two neighbouring
// columns in each of two rows, eight rows apart.
#pragma once
#include "primitives/wgmma_ptx.cuh"
//
#include "gemm/sm90/args.cuh"

/// A row of the output, as a position on each row axis. One out of range is moved to the origin, to be safe to read.
struct Row {
  int index[kMaxRowAxes] = {};
  bool is_valid = false;
  /// The bits of each operand that has one value for the whole row, by its place among the strided ones.
  u32 values[kMaxStrided];

  template <class T>
  DEVICE T* in(const StridedArgs& operand) const {
    i64 offset = 0;
    UNROLL
    for (int axis = 0; axis < kMaxRowAxes; ++axis) offset += index[axis] * operand.row_strides[axis];
    return static_cast<T*>(operand.data) + offset;
  }
};

/// Where a fragment lies, and the operands that the kernel has already loaded for it.
struct Place {
  const Row* rows;
  int column;
  const f32* column_values;
  /// A word for each of the two rows, and the fragment's first element in it.
  const u32* residual;
  int element;
};

// The kinds of operand. `fetch` only starts loads, so that it can come long before `value`.

template <int kIndex>
struct PerColumn {
  float2 pair;

  template <class Args>
  DEVICE void fetch(const Args&, const Place& at) {
    pair = *reinterpret_cast<const float2*>(at.column_values + kIndex * kChunk);
  }
  DEVICE f32 value(const void*, int i) const { return i % 2 ? pair.y : pair.x; }
};

/// A residual, which TMA loads into the slot that the result then overwrites. Integers are given as FP32, by
/// instructions that are quicker than those which the compiler picks for bytes.
template <class T>
struct Residual {
  const u32* words;
  int first;

  template <class Args>
  DEVICE void fetch(const Args&, const Place& at) {
    words = at.residual;
    first = at.element;
  }
  DEVICE f32 value(const void*, int i) const {
    const u32 word = words[i / 2], element = first + i % 2;
    if constexpr (is_float<T>) {
      return widen(T{Bits<T>(word >> element * 8 * sizeof(T))});
    } else {
      // With the biased byte as the low mantissa bits of 2^23, one exact subtraction gives its value.
      constexpr bool kSigned = is_signed_integer<T>;
      return as<f32>(__byte_perm(kSigned ? word ^ 0x80808080 : word, 0x4b000000, 0x7650 + element)) -
             (kSigned ? 8388736.f : 8388608.f);
    }
  }
};

/// A float for each row, such as its scale. It is loaded with the row's position, which can be long before it is
/// needed.
template <int kIndex, class T>
struct PerRow {
  const Row* rows;

  template <class Args>
  DEVICE void fetch(const Args&, const Place& at) {
    rows = at.rows;
  }
  DEVICE f32 value(const void*, int i) const { return widen(as<T>(Bits<T>(rows[i / 2].values[kIndex]))); }
};

template <class Args, int kIndex, class T>
DEVICE void load_for_row(Row& row, const Args& args, const PerRow<kIndex, T>*) {
  row.values[kIndex] = *row.in<Bits<T>>(args.strided[kIndex]);
}
template <class Args>
DEVICE void load_for_row(Row&, const Args&, const void*) {}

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
  DEVICE Wide<T> value(const void*, int i) const { return widen(pairs[i / 2].at[i % 2]); }
};

/// A gate's sums, which lie `kDistance` accumulators after those that they gate.
template <int kDistance>
struct GateSums {
  template <class Args>
  DEVICE void fetch(const Args&, const Place&) {}
  template <class Sum>
  DEVICE Sum value(const Sum* acc, int i) const {
    return acc[kDistance + i];
  }
};

/// One fragment's operands. `Form` has the generated constants, and `Maths` the printed expression.
template <class Form, class Maths, class... Operands>
struct Fragment : Form, Operands... {
  using Result = typename Form::Stored;
  using Value = Wide<typename Maths::Result>;
  using Args = OutputArgs<Form::kStrided>;
  /// Of a chunk, which is `kWidth` columns wide.
  static constexpr int kRowBytes = Form::kWidth * sizeof(Result);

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
    (load_for_row(at, args, static_cast<const Operands*>(nullptr)), ...);
    return at;
  }

  DEVICE void fetch(const Args& args, const Place& at) { (Operands::fetch(args, at), ...); }

  /// Where the `j`th fragment of a row of them lies, for this lane.
  static DEVICE int column_of(int j) {
    constexpr int kEach = Form::kRun / 2;
    return (j / kEach * 4 + lane_index() % 4) * Form::kRun + j % kEach * 2;
  }

  /// Runs the epilogue on one of the two rows of the fragments that make up a run of columns.
  template <class Sum>
  static DEVICE void finish_run(const Fragment* run, const Sum* acc, int half, Value (&values)[Form::kRun]) {
    UNROLL
    for (int i = 0; i < Form::kRun; ++i) values[i] = run[i / 2].result(acc + i / 2 * 4, 2 * half + i % 2);
  }

 private:
  template <class Sum>
  DEVICE Value result(const Sum* acc, int i) const {
    return Maths::apply(acc[i], Operands::value(acc, i)...);
  }
};

/// Runs the epilogue on `kCount` fragments side by side, and stores them straight from registers.
template <class Output, int kCount>
struct DirectStrip {
  using Result = typename Output::Result;

  Output fragments[kCount];
  Result* targets[2];
  bool is_valid[2];
  int column;

  /// `first` is the strip's first column.
  DEVICE void fetch(const typename Output::Args& args, const Row (&rows)[2], int first) {
    column = first;
    UNROLL
    for (int j = 0; j < kCount; ++j) {
      const u32 at = first + Output::column_of(j);
      const f32* values = args.column_values + at / kChunk * kChunk * Output::kColumnOperands + at % kChunk;
      fragments[j].fetch(args, {rows, int(at), values, nullptr, 0});
    }
    UNROLL
    for (int half = 0; half < 2; ++half) {
      targets[half] = rows[half].in<Result>(args.direct);
      is_valid[half] = rows[half].is_valid;
    }
  }

  /// The results are also added to `sums`, for a fused norm.
  template <class Sum, class Sums>
  DEVICE void store(const typename Output::Args& args, const Sum* acc, Sums& sums) const {
    UNROLL
    for (int j = 0; j < kCount; j += Output::kRun / 2) {
      UNROLL
      for (int half = 0; half < 2; ++half) {
        typename Output::Value values[Output::kRun];
        Output::finish_run(fragments + j, acc + j * 4, half, values);
        store_run(args, values, half, column + Output::column_of(j));
        sums.add(half, values, column + Output::column_of(j) < args.columns);
      }
    }
  }

 private:
  template <class Value>
  DEVICE void store_run(const typename Output::Args& args, const Value* values, int half, int at) const {
    constexpr int kBytes = Output::kStoresRuns ? Output::kRun * sizeof(Result) : 0;
    if constexpr (kBytes == 8) {
      const uint2 words = {narrow_word<Result>(values), narrow_word<Result>(values + Output::kRun / 2)};
      if (is_valid[half] && at < args.columns) *reinterpret_cast<uint2*>(targets[half] + at) = words;
    } else if constexpr (kBytes == 4) {
      if (is_valid[half] && at < args.columns)
        *reinterpret_cast<u32*>(targets[half] + at) = narrow_word<Result>(values);
    } else {
      UNROLL
      for (int i = 0; i < Output::kRun; ++i) {
        if (is_valid[half] && at + i < args.columns)
          targets[half][(at + i) * args.direct.column_stride] = narrow_one(values[i]);
      }
    }
  }

  template <class Value>
  static DEVICE Result narrow_one(Value value) {
    if constexpr (sizeof(Result) == 1) {
      return as<Result>(u8(narrow_bytes<Result>(value, value, 0)));
    } else {
      return narrow<Result>(value);
    }
  }
};

/// A chunk's results as wgmma's A operands in registers, each with 32 bytes of K, for a back-to-back GEMM.
template <class Output>
using PackedChunk = u32[Output::kRowBytes / 32][4];

/// This lane's address for `ldmatrix` and `stmatrix`, in a chunk with rows of `kBytes` that is swizzled as by TMA.
template <int kBytes>
DEVICE u32 cell_in(u32 slot) {
  const u32 offset = (threadIdx.x % 128 / 32 * 16 + lane_index() % 16) * kBytes + lane_index() / 16 * 16;
  return slot + (offset ^ (offset >> 3 & (kBytes - 16)));
}

template <int kSteps>
DEVICE void store_chunk(u32 slot, const u32 (&packed)[kSteps][4]) {
  UNROLL
  for (int i = 0; i < kSteps; ++i) store_matrices(cell_in<32 * kSteps>(slot) ^ i * 32, packed[i]);
}

/// Runs the epilogue on a warpgroup's chunk, and writes it to a slot in TMA's swizzled layout. Beforehand, the slot
/// holds any residual that was loaded, and `packed` any other.
template <class Output, class Sum, class Sums>
DEVICE void finish_chunk(const typename Output::Args& args, const Sum* acc, const Row (&rows)[2], int column, u32 slot,
                         const f32* column_values, PackedChunk<Output>& packed, Sums& sums) {
  constexpr int kBytes = Output::kRowBytes, kEach = Output::kRun / 2;
  if constexpr (Output::kHasResidual) {
    UNROLL
    for (int i = 0; i < kBytes / 32; ++i) load_matrices(packed[i], cell_in<kBytes>(slot) ^ i * 32);
  }
  UNROLL
  for (int word = 0; word < kBytes / 16; ++word) {
    u32* const halves = packed[word / 2] + word % 2 * 2;
    Output run[kEach];
    UNROLL
    for (int j = 0; j < kEach; ++j) {
      const int at = Output::column_of(word * kEach + j);
      const int skipped = word * kEach * 8 / kChunk * kChunk * (Output::kColumnOperands - 1);
      run[j].fetch(args, {rows, column + at, column_values + skipped + at, halves, 2 * j});
    }
    UNROLL
    for (int half = 0; half < 2; ++half) {
      typename Output::Value values[Output::kRun];
      Output::finish_run(run, acc + word * kEach * 4, half, values);
      halves[half] = narrow_word<typename Output::Result>(values);
      sums.add(half, values, column + Output::column_of(word * kEach) < args.columns);
    }
  }
  if constexpr (Output::kIsStored) {
    store_chunk(slot, packed);
    fence_async_reads();
  }
}
