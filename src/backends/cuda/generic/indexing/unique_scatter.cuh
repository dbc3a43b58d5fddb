// A Scatter with unique indices. `out` has the updates' axes, with the strides of those that no index addresses.
#pragma once
#include "generic/indexing/combine.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) unique_scatter(const Parameters p) {
  constexpr int kWidth = Parameters::out_type::kWidth;
  begin_kernel();
  const At at = {thread_number() * kWidth};
  if (at.in[0] >= Index(p.count)) return;
  auto values = load<kWidth>(p.updates, at);
  Index offset = 0;
  if (!p.indices.add_offset(at, offset)) return;
  if (kCombine != kReplace) {
    const auto old = load<kWidth>(p.out, at, offset);
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      values.at[i] = narrow<Parameters::out_type::Type>(combine(widen(old.at[i]), widen(values.at[i])));
  }
  store_vector(element(p.out, at, offset), values);
}
