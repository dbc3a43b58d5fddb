// One thread writes numbers from the host to positions `first` and on.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) write_literals(const Parameters p) {
  begin_kernel();
  Index position = p.first;
  UNROLL
  for (const auto& literal : p.literals) store_result(p, {position++}, Vec<i64, 1>{literal.value});
}
