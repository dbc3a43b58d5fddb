// RandomSeed. A replayed graph has the same arguments every time, so the difference comes from the GPU's clocks.
#pragma once

DEVICE u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

extern "C" __global__ void __launch_bounds__(kThreads) random_seed(const Parameters p) {
  begin_kernel();
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(nanoseconds));
  *p.out.data = mix(mix(nanoseconds) + clock64());
}
