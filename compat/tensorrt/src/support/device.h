// Which device the facade uses, and the few calls that it makes to CUDA's driver itself.
#pragma once

#include <memory>

#include "camshaft/allocator.h"
#include "camshaft/device.h"
#include "support/common.h"

namespace camshaft::trt {

/// What callers' allocators are asked for.
constexpr uint64_t kAlignment = 256;

/// The device to build for and load on: $CAMSHAFT_DEVICE, else the thread's current GPU, else the default.
std::string device_name();
DeviceInfo target_device();
/// Makes a GPU's primary context current if the thread has none, as CUDA's runtime does for TensorRT's callers.
void require_cuda_context(const std::string& device);
/// What plugins are given when the caller has set no allocator.
IGpuAllocator& default_allocator();
/// Has the core take its GPU memory from the caller's allocator. Null gives null.
std::shared_ptr<DeviceAllocator> core_allocator(IGpuAllocator* allocator);
/// Between buffers on `device`, in the stream's order.
void copy_on_device(const DeviceInfo& device, void* target, const void* source, size_t bytes, cudaStream_t stream);
/// False if the driver refuses, or has not been loaded.
bool record_event(cudaEvent_t event, cudaStream_t stream);

}  // namespace camshaft::trt
