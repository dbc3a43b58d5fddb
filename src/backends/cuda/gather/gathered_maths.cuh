// Each thread works out kWidth neighbouring results from the inputs alone, so that nothing in between is stored.
// gather/gathered_maths.cpp prints `result`, and a function for each layer before it.
#pragma once
#include "operands/four_axes.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) gathered_maths(const Parameters p) {
  u32 index = blockIdx.x * kThreads + threadIdx.x;
  await_inputs(p);
  if (index >= p.pieces) return;
  At at;
  at.i3 = take_index(index, p.pieces3) * kWidth;
  at.i2 = take_index(index, p.pieces2);
  at.i1 = take_index(index, p.pieces1);
  at.i0 = int(index);
  store<kWidth>(p.out, at, result<kWidth>(p, at));
}
