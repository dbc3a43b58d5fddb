// A thread for each result, for convolutions whose groups are too narrow to fill a tile.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) direct_gemm(const Parameters p) {
  using Acc = Wrapping<Wide<Result>>;
  using Left = LeftFactor<Parameters::left_type>;
  using Right = Matrix<Parameters::right_type>;
  begin_kernel();
  Index row = thread_number();
  if (row >= Index(p.count)) return;
  const Index column = p.columns.split(row);
  const Index batch = p.batches.split(row);
  const Left left{p.left};
  const Right right{p.right};
  const auto left_row = left.row(batch, row);
  const auto right_row = right.row(batch, column);
  CompensatedSum<Acc> sum = {};
#pragma unroll 3
  for (Index k = 0; k < Index(p.k_size); k += Left::width) {
    Vec<Left::Element, Left::width> a = {};
    Vec<Right::Element, Left::width> b;
    left.load(left_row, k, a);
    right.load(right_row, k, b);
    UNROLL
    for (int i = 0; i < Left::width; ++i) {
      const Acc term = Acc(widen(a.at[i])) * Acc(widen(b.at[i]));
      if (kLong) sum.add(term);
      if (!kLong) sum.value += term;
    }
  }
  store_result(p, {batch, row, column}, Vec<Wide<Result>, 1>{Wide<Result>(sum.value)});
}
