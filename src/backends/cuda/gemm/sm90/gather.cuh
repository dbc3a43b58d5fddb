// Copies an operand that TMA cannot read into a layout that it can: padded rows, unfolded windows or packed weights.
#pragma once
#include "primitives/split_fp32.cuh"

using From = Parameters::Type;
constexpr int kWidth = 16 / sizeof(Element);

struct Cursor {
  i64 offset;
  int down, across;

  DEVICE void move(const GatherAxis& axis, int& index) {
    const int steps = axis.size.split(index);
    offset += steps * axis.stride;
    down += steps * axis.down;
    across += steps * axis.across;
  }
  DEVICE Cursor at_k(const GatherArgs& p, int k) const {
    Cursor moved = *this;
    UNROLL
    for (int axis = 0; axis < kGatherKAxes; ++axis) moved.move(p.k_axes[axis], k);
    return moved;
  }
};

DEVICE i64 packed_offset(const GatherArgs& p, int row, int byte) {
  const int column = p.columns.split(row), tap = p.taps.split(row), blocks = int(p.vectors.value) * 16 / p.row_bytes;
  const i64 step = (i64(row) * blocks + byte / p.row_bytes) * p.taps.value + tap;
  const i64 offset =
      (step * kParts * p.padded_columns + packed_column(column, p.run)) * p.row_bytes + byte % p.row_bytes;
  return offset ^ (offset >> 3 & (p.row_bytes - 16));
}

extern "C" __global__ __launch_bounds__(kGatherThreads) void wgmma_gather(
    const __grid_constant__ Parameters parameters) {
  const GatherArgs& p = parameters.gather;
  i64 outer = i64(blockIdx.x) * kGatherThreads + threadIdx.x;
  const bool is_active = outer < p.rows.value * p.vectors.value;
  const int inner = p.rows_are_inner ? p.rows.split(outer) : p.vectors.split(outer);
  const int row = p.rows_are_inner ? inner : outer, vector = p.rows_are_inner ? outer : inner;
  Cursor start{p.start, p.top, p.left};
  for (int axis = 0, rest = row; axis < p.row_rank; ++axis) start.move(p.row_axes[axis], rest);
  begin_kernel();
  if (!is_active) return;

  const From* const from = parameters.data;
  Vec<From, kWidth> values = {};
  if (!p.reads_vectors) {
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const int k = vector * kWidth + i;
      const Cursor at = start.at_k(p, k);
      if (k < p.k_size && u32(at.down) < p.height && u32(at.across) < p.width) values.at[i] = from[at.offset];
    }
  } else if (vector * kWidth < p.k_size) {
    values = load_vector<kWidth>(from + start.at_k(p, vector * kWidth).offset);
  }
  Vec<Element, kWidth> result;
  UNROLL
  for (int i = 0; i < kWidth; ++i) result.at[i] = convert<Element>(values.at[i]);
  const i64 offset = p.row_bytes != 0 ? packed_offset(p, row, vector * 16) : (row * p.vectors.value + vector) * 16;
  if constexpr (kParts == 2) {
    const auto whole = as<Vec<u32, 4>>(result);
    SplitFragment parts;
    parts.set(whole.at);
    Vec<u32, 4> low;
    memcpy(&result, parts.high, 16);
    memcpy(&low, parts.low, 16);
    store_vector(reinterpret_cast<u32*>(parameters.to + offset + i64(p.padded_columns) * p.row_bytes), low);
  }
  store_vector(reinterpret_cast<Element*>(parameters.to + offset), result);
}
