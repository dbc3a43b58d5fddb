// Turns packed weights into a dense [column][K] matrix of T. A thread takes 8 weights.
#pragma once
#include "operands/four_axes.cuh"
#include "quantized/steps.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) unpack(const Parameters p) {
  constexpr int kChunkDepth = kUnit * kUnits, kChunks = tiles_of(kDepth, kChunkDepth);
  constexpr int kRowVectors = kDepth / 8, kWords = 8 / kWordSteps;
  const i64 first = i64(blockIdx.x) * kThreads * kItems + threadIdx.x;
  Vec<T, 8> weights[kItems];
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    const i64 vector = min(first + item * kThreads, i64(kColumns) * kRowVectors - 1);
    const int column = int(vector / kRowVectors), k = int(vector % kRowVectors) * 8;
    const auto words = as<Vec<u32, kWords>>(load<4 * kWords>(p.steps, {0, 0, column, k * kBits / 8}));
    const char* const record = p.table + (i64(column / 16) * kChunks + k / kChunkDepth) * kRecordBytes;
    const int entry = (column % 8 * kUnits + k % kChunkDepth / kUnit) * 2 + column % 16 / 8;
    const f32 scale = widen(((const Scale*)record)[entry]);
    const f32 zero_point = kHasZeroPoints ? f32(widen(((const ZeroPoint*)(record + kScaleBytes))[entry])) : kMiddleStep;
    f32 values[8];
    UNROLL
    for (int i = 0; i < 8; ++i) values[i] = centred_step(words.at[i / kWordSteps], i % kWordSteps, zero_point) * scale;
    weights[item] = narrow_all<T>(values);
  }
  begin_kernel();
  UNROLL
  for (int item = 0; item < kItems; ++item) {
    const i64 vector = first + item * kThreads;
    if (vector < i64(kColumns) * kRowVectors) store_vector(p.out + vector * 8, weights[item]);
  }
}
