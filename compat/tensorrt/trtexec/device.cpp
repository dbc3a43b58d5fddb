#include "device.h"

#include <dlfcn.h>

namespace trtexec {

template <class... Args>
void Device::call(const char* function, Args... args) const {
  void*& address = functions_[function];
  if (address == nullptr) address = dlsym(driver_, function);
  if (address == nullptr) fail("the CUDA driver has no {}", function);
  if (const int status = reinterpret_cast<int (*)(Args...)>(address)(args...))
    fail("{} failed with CUDA error {}", function, status);
}

Device::Device(std::optional<int> gpu) {
  if (!gpu) return;
  driver_ = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver_ == nullptr) fail("{}", dlerror());
  void* context = nullptr;
  call("cuDevicePrimaryCtxRetain", &context, *gpu);
  call("cuCtxSetCurrent", context);
  constexpr unsigned kNonBlocking = 1;
  call("cuStreamCreate", &stream_, kNonBlocking);
  for (void*& event : events_) call("cuEventCreate", &event, 0U);
}

void* Device::allocate_host(size_t bytes) const {
  if (driver_ == nullptr) return host_memory_.emplace_back(std::make_unique<char[]>(bytes + 1)).get();
  void* memory = nullptr;
  call("cuMemAllocHost_v2", &memory, bytes + 1);
  return memory;
}

void* Device::mirror(void* host, size_t bytes) const {
  void* memory = host;
  if (driver_ != nullptr) call("cuMemAlloc_v2", &memory, bytes + 1);
  return memory;
}

void Device::copy(void* target, const void* source, size_t bytes) const {
  if (target != source && bytes > 0) call("cuMemcpyAsync", target, source, bytes, stream_);
}

void Device::mark(size_t index) {
  if (driver_ != nullptr) return call("cuEventRecord", events_[index], stream_);
  times_[index] = std::chrono::steady_clock::now();
}

double Device::milliseconds(size_t from, size_t to) const {
  if (driver_ == nullptr) return std::chrono::duration<double, std::milli>(times_[to] - times_[from]).count();
  float elapsed = 0;
  call("cuEventSynchronize", events_[to]);
  call("cuEventElapsedTime", &elapsed, events_[from], events_[to]);
  return elapsed;
}

}  // namespace trtexec
