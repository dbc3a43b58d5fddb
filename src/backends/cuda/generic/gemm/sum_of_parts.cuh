// The split-K reduction: it adds up the dense partial results of tiled_gemm.cuh, in a fixed order.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) sum_of_parts(const Parameters p) {
  constexpr int kWidth = Parameters::out_type::kWidth;
  begin_kernel();
  Index position = thread_number() * kWidth;
  if (position >= Index(p.count)) return;
  CompensatedSum<Wide<Result>> totals[kWidth] = {};
#pragma unroll 4
  for (int part = 0; part < int(p.parts); ++part) {
    const auto partial = load_vector<kWidth>(p.partials + part * p.count + position);
    UNROLL
    for (int i = 0; i < kWidth; ++i) totals[i].add(partial.at[i]);
  }
  Vec<Wide<Result>, kWidth> sums;
  UNROLL
  for (int i = 0; i < kWidth; ++i) sums.at[i] = totals[i].value;
  const Index column = p.columns.split(position);
  const Index row = p.rows.split(position);
  store_result(p, {position, row, column}, sums);
}
