// Which device the facade uses, and the few calls that it makes to CUDA's driver itself.
#pragma once

#include "camshaft/device.h"
#include "support/common.h"

namespace camshaft::trt {

/// The device to build for and load on: $CAMSHAFT_DEVICE, else the thread's current GPU, else the default.
std::string device_name();
DeviceInfo target_device();
/// Makes a GPU's primary context current if the thread has none, as CUDA's runtime does for TensorRT's callers.
void require_cuda_context(const std::string& device);
/// What plugins are given when the caller has set no allocator.
IGpuAllocator& default_allocator();
/// False if the driver refuses, or has not been loaded.
bool record_event(cudaEvent_t event, cudaStream_t stream);

}  // namespace camshaft::trt
