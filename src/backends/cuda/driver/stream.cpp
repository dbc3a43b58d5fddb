#include "backends/cuda/driver/stream.h"

#include <algorithm>

#include "backends/cuda/driver/driver.h"
#include "base/error.h"

namespace camshaft::core::cuda {

Stream::Stream(const Device& device) : device_(device) {
  constexpr unsigned kNonBlocking = 1;
  const Device::Scope scope(device);
  Handle made = nullptr;
  check(driver().StreamCreate(&made, kNonBlocking), "making a stream");
  stream_ = device.own(driver().StreamDestroy, made);
}

void Stream::copy(void* target, const void* source, size_t bytes) const {
  const Device::Scope scope(device_);
  check(driver().MemcpyAsync(target, source, bytes, handle()), "copying");
}

void Stream::synchronize() const {
  const Device::Scope scope(device_);
  check(driver().StreamSynchronize(handle()), "waiting for a stream");
}

std::shared_ptr<void> allocate_pinned(const Device& device, size_t bytes) {
  const Device::Scope scope(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  const int status = driver().MemHostAlloc(&data, std::max<size_t>(bytes, 1), kMappedEverywhere);
  if (status == kOutOfMemory) fail("out of host memory: {} bytes could not be pinned", bytes);
  check(status, "allocating pinned memory");
  return device.own(driver().MemFreeHost, data);
}

}  // namespace camshaft::core::cuda
