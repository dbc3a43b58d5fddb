#include "backends/cuda/driver/stream.h"

#include <algorithm>

#include "backends/cuda/driver/driver.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

enum class MemoryType : unsigned { ordinary, pinned, device };

MemoryType type_of(const void* address) {
  constexpr int kMemoryType = 2;
  MemoryType type = MemoryType::ordinary;
  void* const answer = &type;
  check(driver().PointerGetAttributes(1, &kMemoryType, &answer, address), "asking about an address");
  return type;
}

}  // namespace

Stream::Stream(const Device& device) : device_(device), copier_(std::in_place, device) {
  constexpr unsigned kNonBlocking = 1;
  const Device::Scope scope(device);
  Handle made = nullptr;
  check(driver().StreamCreate(&made, kNonBlocking), "making a stream");
  stream_ = device.own(driver().StreamDestroy, made);
}

void Stream::copy(void* target, const void* source, size_t bytes) {
  const Device::Scope scope(device_);
  if (copier_ && bytes >= HostCopier::kFewestBytes) {
    using enum MemoryType;
    const MemoryType from = type_of(source), to = type_of(target);
    if (from == ordinary && to == device) return copier_->upload(target, source, bytes, handle());
    if (from == device && to == ordinary) return copier_->download(target, source, bytes, handle());
  }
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
