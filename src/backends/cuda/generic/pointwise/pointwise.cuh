// Elementwise maths over one group of axes. A thread takes kRounds vectors. The epilogue's `acc` is the position.
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) pointwise(const Parameters p) {
  constexpr int kWidth = Parameters::out_type::kWidth, kStep = kThreads * kWidth;
  begin_kernel();
  const Index first = Index(blockIdx.x) * (kStep * kRounds) + Index(threadIdx.x) * kWidth;
  if (p.padding.kExists && first >= p.count - p.padding.skipped()) return;
  // All loads come before any store, which the compiler would not let them pass.
  Vec<Parameters::out_type::Type, kWidth> results[kRounds];
  UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const Index position = min(first + round * kStep, Index(p.count) - kWidth);
    Vec<Index, kWidth> positions;
    UNROLL
    for (int i = 0; i < kWidth; ++i) positions.at[i] = position + i;
    results[round] = finish(p, {position}, positions);
  }
  UNROLL
  for (int round = 0; round < kRounds; ++round) {
    if (first + round * kStep < Index(p.count)) store(p.out, {first + round * kStep}, results[round]);
  }
}
