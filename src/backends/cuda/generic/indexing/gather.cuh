// Gather. `data` has the result's axes, with the strides of those that no index addresses. `indices` add the rest.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) gather(const Parameters p) {
  constexpr int kWidth = Parameters::out_type::kWidth;
  begin_kernel();
  const At at = {thread_number() * kWidth};
  if (at.in[0] >= Index(p.count)) return;
  Index offset = 0;
  Vec<Parameters::out_type::Type, kWidth> loaded = {};
  if (p.indices.add_offset(at, offset)) loaded = load<kWidth>(p.data, at, offset);
  store(p.out, at, loaded);
}
