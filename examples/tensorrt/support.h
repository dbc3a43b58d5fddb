// Compiled by nvcc, the examples run on the GPU. Compiled as plain C++ they need CAMSHAFT_DEVICE=cpu, where device
// addresses are host addresses.
#pragma once

#include <cstdlib>
#include <iostream>

#include "NvInfer.h"

struct Logger : nvinfer1::ILogger {
  explicit Logger(Severity least) : least(least) {}
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= least) std::cerr << message << "\n";
  }
  Severity least;
};

template <class Result>
Result require(Result result) {
  if (!result) std::exit(1);
  return result;
}

/// Floats that both the host and the engine can reach.
inline std::shared_ptr<float> shared_floats(size_t count) {
#ifdef __CUDACC__
  float* values = nullptr;
  require(cudaMallocManaged(&values, count * sizeof(float)) == cudaSuccess);
  return std::shared_ptr<float>(values, cudaFree);
#else
  return std::shared_ptr<float>(new float[count], std::default_delete<float[]>());
#endif
}

inline void wait_for_device() {
#ifdef __CUDACC__
  require(cudaDeviceSynchronize() == cudaSuccess);
#endif
}
