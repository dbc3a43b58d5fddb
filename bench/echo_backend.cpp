// A Triton back end that does no work, to show the server's own limit. Its output y is the first 16 floats of input x.
// It reports statistics, as any back end must for Triton's metrics to count its requests.
#include <algorithm>
#include <chrono>
#include <cstring>

#include "triton/api.h"

namespace camshaft::hosts::triton {

Error* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* instance, RequestHandle** requests, uint32_t count) {
  constexpr int64_t kShape[] = {1, 16};
  constexpr uint64_t kBytes = 16 * sizeof(float);
  const uint64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  for (uint32_t i = 0; i < count; ++i) {
    InputHandle* input = nullptr;
    Response* response = nullptr;
    OutputHandle* output = nullptr;
    void* target = nullptr;
    MemoryType memory = MemoryType::cpu;
    int64_t device = 0;
    TRITONBACKEND_RequestInput(requests[i], "x", &input);
    TRITONBACKEND_ResponseNew(&response, requests[i]);
    TRITONBACKEND_ResponseOutput(response, &output, "y", DataType::f32, kShape, 2);
    TRITONBACKEND_OutputBuffer(output, &target, kBytes, &memory, &device);
    for (uint64_t done = 0, piece = 0; done < kBytes; ++piece) {
      const void* source = nullptr;
      uint64_t bytes = 0;
      TRITONBACKEND_InputBuffer(input, piece, &source, &bytes, &memory, &device);
      std::memcpy(static_cast<char*>(target) + done, source, std::min(bytes, kBytes - done));
      done += bytes;
    }
    TRITONBACKEND_ModelInstanceReportStatistics(instance, requests[i], true, now, now, now, now);
    TRITONBACKEND_ResponseSend(response, kFinalResponse, nullptr);
    TRITONBACKEND_RequestRelease(requests[i], kReleaseAll);
  }
  return nullptr;
}

}  // namespace camshaft::hosts::triton
