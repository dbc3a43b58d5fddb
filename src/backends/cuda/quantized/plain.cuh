// `ops::QuantizedMatMul` at any strides, in FP32. A warp takes one column of kRows rows.
#pragma once
#include "operands/four_axes.cuh"

template <class Arguments>
DEVICE f32 weight_at(const Arguments& p, int column, int k) {
  constexpr int kByteSteps = 8 / kBits;
  const At group = {0, 0, column, k / kGroupSize};
  const int step = *element(p.steps, {0, 0, column, k / kByteSteps}) >> k % kByteSteps * kBits & ((1 << kBits) - 1);
  f32 zero_point = 1 << (kBits - 1);
  if constexpr (kHasZeroPoints) zero_point = widen(*element(p.zero_points, group));
  return (f32(step) - zero_point) * widen(*element(p.scales, group));
}

extern "C" __global__ void __launch_bounds__(kThreads) plain(const Parameters p) {
  begin_kernel();
  u32 block = blockIdx.x;
  const int column = take_index(block, tiles_of(p.columns, kThreads / 32)) * (kThreads / 32) + threadIdx.x / 32;
  const int first_row = block * kRows;
  if (column >= p.columns) return;
  f32 sums[kRows] = {};
  for (int k = threadIdx.x % 32; k < p.depth; k += 32) {
    const f32 weight = weight_at(p, column, k);
    UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] += weight * widen(*element(p.x, {0, 0, min(first_row + i, p.rows - 1), k}));
  }
  UNROLL
  for (int i = 0; i < kRows; ++i) {
    const f32 sum[1] = {across_lanes<32>(sums[i], Sum())};
    const At at = {0, 0, first_row + i, column};
    if (threadIdx.x % 32 != i || at.i2 >= p.rows) continue;
    Parameters::epilogue_type::Values<1> values;
    p.epilogue.load_early(values, at);
    p.epilogue.load_late(values, at);
    store_result(p.epilogue, values, p.out, at, sum);
  }
}
