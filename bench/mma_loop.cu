// Prints the TFLOP/s of a loop of nothing but one `mma.sync` instruction: Turing's FP16, Ampere's FP16 and Ada's FP8.
#include <algorithm>
#include <cstdio>

constexpr int kTrips = 1024, kSums = 16, kThreads = 256;

template <int kDepth>
__device__ void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA(shape_and_types, operands)                                                                      \
  asm volatile("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kDepth == 8) MMA("m16n8k8.row.col.f32.f16.f16", "{%4, %5}, {%8}");
  if constexpr (kDepth == 16) MMA("m16n8k16.row.col.f32.f16.f16", "{%4, %5, %6, %7}, {%8, %9}");
  if constexpr (kDepth == 32) MMA("m16n8k32.row.col.f32.e4m3.e4m3", "{%4, %5, %6, %7}, {%8, %9}");
}

/// The operands are scrambled bits of modest size, since a chip multiplies zeros at a higher clock.
template <int kDepth>
__global__ void loop(float* result) {
  const auto operand = [](unsigned i) { return (threadIdx.x * 97 + i) * 0x9e3779b9U & 0xb7b7b7b7U; };
  unsigned a[4][4], b[4][2];
  for (unsigned i = 0; i < 16; ++i) a[i / 4][i % 4] = operand(i);
  for (unsigned i = 0; i < 8; ++i) b[i / 2][i % 2] = operand(16 + i);
  float sums[kSums][4] = {};
#pragma unroll kDepth == 32 ? 1 : 4
  for (int trip = 0; trip < kTrips; ++trip) {
    // Hopper converts FP8 operands to FP16. If they never changed, that would be done once, outside the loop.
    if constexpr (kDepth == 32) {
      for (int i = 0; i < 16; ++i) a[i / 4][i % 4] ^= trip & 1;
      for (int i = 0; i < 8; ++i) b[i / 2][i % 2] ^= trip & 1;
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) mma<kDepth>(sums[i], a[i % 4], b[i / 4][0], b[i / 4][1]);
  }
  float total = 0;
  for (const auto& each : sums) total += each[0] + each[1] + each[2] + each[3];
  *result = total;
}

template <int kDepth>
double teraflops(int blocks, float* result) {
  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  float least = 1e9;
  for (int run = 0; run < 20; ++run) {
    float milliseconds = 0;
    cudaEventRecord(start);
    loop<kDepth><<<blocks, kThreads>>>(result);
    cudaEventRecord(stop);
    cudaEventSynchronize(stop);
    cudaEventElapsedTime(&milliseconds, start, stop);
    least = std::min(least, milliseconds);
  }
  return 2.0 * 16 * 8 * kDepth * kSums * kTrips * (kThreads / 32) * blocks / least / 1e9;
}

int main() {
  int multiprocessors = 0;
  float* result = nullptr;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  cudaMalloc(&result, sizeof(float));
  const int blocks = 2 * multiprocessors;
  const double turing = teraflops<8>(blocks, result);
  const double ampere = teraflops<16>(blocks, result);
  const double ada = teraflops<32>(blocks, result);
  std::printf("%.1f %.1f %.1f\n", turing, ampere, ada);
  return cudaGetLastError() == cudaSuccess ? 0 : 1;
}
