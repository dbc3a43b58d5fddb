// Norm and Softmax along the last axis, with each row read once and held in registers.
// norm/register_rows.cpp defines the constants and `Parameters`.
#pragma once
#include "norm/rows.cuh"

DEVICE Affine softmax(Pieces& row) {
  const f32 largest = row.fold<0>(lowest<f32>(), Largest(), [](f32 x) { return x; });
  const f32 total = row.fold<1>(0.f, Sum(), [&](f32& x) {
    const f32 shifted = x - largest, weight = kFastMaths ? fast_exp(shifted) : expf(shifted);
    x = kLog ? shifted : weight;
    return weight;
  });
  return kLog ? Affine{1.f, -logf(total)} : Affine{1.f / total, -0.f};
}

extern "C" __global__ void __launch_bounds__(kThreads) register_rows(const Parameters p) {
  RowReader reader(p, blockIdx.x);
  if (!reader.read()) return;
  const Affine affine = kSoftmax ? softmax(reader.row) : normalise(reader.row, p.length);
  if (reader.is_spare()) return;
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    if (reader.row.held[item]) store_with_tail(p, reader.at(item), reader.results(item, affine));
  }
}
