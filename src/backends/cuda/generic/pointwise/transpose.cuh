// Transposes tiles through shared memory. `in` is read along rows, and is the epilogue's `acc`. `out` is written along
// columns.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) transpose(const Parameters p) {
  using T = Parameters::in_type::Type;
  constexpr int kReadWidth = Parameters::in_type::kWidth, kWriteWidth = Parameters::out_type::kWidth;
  constexpr int kReads = kRows / kReadWidth, kWrites = kColumns / kWriteWidth;
  constexpr int kPadding = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  __shared__ __align__(16) T tile[kColumns][kRows + kPadding];
  begin_kernel();
  Index block = blockIdx.x;
  const Index first_column = p.column_tiles.split(block) * kColumns;
  const Index first_row = block * kRows;

  UNROLL
  for (int round = 0; round < kReads * kColumns / kThreads; ++round) {
    const int slot = round * kThreads + threadIdx.x;
    const int row = slot % kReads * kReadWidth;
    const int column = slot / kReads;
    const At at = {min(first_row + row, Index(p.rows) - kReadWidth), min(first_column + column, Index(p.columns) - 1)};
    const auto loaded = load<kReadWidth>(p.in, at);
    UNROLL
    for (int i = 0; i < kReadWidth; ++i) tile[column][row + i] = loaded.at[i];
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kWrites * kRows; slot += kThreads) {
    const int column = slot % kWrites * kWriteWidth;
    const int row = slot / kWrites;
    if (first_row + row >= Index(p.rows) || first_column + column >= Index(p.columns)) continue;
    Vec<Wide<T>, kWriteWidth> acc;
    UNROLL
    for (int i = 0; i < kWriteWidth; ++i) acc.at[i] = widen(tile[column + i][row]);
    store_result(p, {first_row + row, first_column + column}, acc);
  }
}
