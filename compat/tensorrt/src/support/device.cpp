#include "support/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace camshaft::trt {
namespace {

/// Whether the call succeeded. It never loads the driver itself.
template <class... Args>
bool call_driver(const char* name, Args... args) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(driver, name));
  const bool succeeded = function != nullptr && function(args...) == 0;
  dlclose(driver);
  return succeeded;
}

class DefaultAllocator final : public IGpuAllocator {
 public:
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags) noexcept override {
    void* memory = nullptr;
    const bool succeeded = on_gpu() ? call_driver("cuMemAlloc_v2", &memory, size)
                                    : posix_memalign(&memory, std::max<uint64_t>(alignment, sizeof memory), size) == 0;
    return succeeded ? memory : nullptr;
  }

  bool deallocate(void* memory) noexcept override {
    if (on_gpu()) return call_driver("cuMemFree_v2", memory);
    std::free(memory);
    return true;
  }

 private:
  static bool on_gpu() { return target_device().id.starts_with("cuda"); }
};

class CallersAllocator final : public DeviceAllocator {
 public:
  explicit CallersAllocator(IGpuAllocator& allocator) : allocator_(allocator) {}

  void* allocate(int /*gpu*/, size_t bytes) override {
    void* memory =
        checked_callback("the GPU allocator", [&] { return allocator_.allocateAsync(bytes, kAlignment, 0, nullptr); });
    // It may be ready only in the default stream's order.
    call_driver("cuStreamSynchronize", cudaStream_t{});
    return memory;
  }

  void deallocate(int /*gpu*/, void* data) noexcept override { allocator_.deallocateAsync(data, nullptr); }

 private:
  IGpuAllocator& allocator_;
};

}  // namespace

std::string device_name() {
  const char* chosen = std::getenv("CAMSHAFT_DEVICE");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  int gpu = 0;
  return call_driver("cuCtxGetDevice", &gpu) ? fmt::format("cuda:{}", gpu) : "auto";
}

void require_cuda_context(const std::string& device) {
  constexpr std::string_view kPrefix = "cuda:";
  void* context = nullptr;
  if (!device.starts_with(kPrefix) || !call_driver("cuCtxGetCurrent", &context) || context != nullptr) return;
  int gpu = 0;
  const bool is_current = call_driver("cuDeviceGet", &gpu, std::stoi(device.substr(kPrefix.size()))) &&
                          call_driver("cuDevicePrimaryCtxRetain", &context, gpu) &&
                          call_driver("cuCtxSetCurrent", context);
  if (!is_current) fail("the primary context of {} cannot be made current", device);
}

IGpuAllocator& default_allocator() {
  static auto* const allocator = new DefaultAllocator();  // Plugins may free their memory during static destruction.
  return *allocator;
}

std::shared_ptr<DeviceAllocator> core_allocator(IGpuAllocator* allocator) {
  return allocator != nullptr ? std::make_shared<CallersAllocator>(*allocator) : nullptr;
}

void copy_on_device(const DeviceInfo& device, void* target, const void* source, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  if (device.id == "cpu") {
    std::memmove(target, source, bytes);
  } else if (!call_driver("cuMemcpyDtoDAsync_v2", target, source, bytes, stream)) {
    fail("{} bytes cannot be copied on {}", bytes, device.id);
  }
}

bool record_event(cudaEvent_t event, cudaStream_t stream) { return call_driver("cuEventRecord", event, stream); }

DeviceInfo target_device() {
  static const std::vector<DeviceInfo> all = devices();
  const std::string name = device_name();
  const auto found = std::find_if(all.begin(), all.end(), [&](const DeviceInfo& device) {
    return device.id == name || (device.id == "cuda:0" && (name == "auto" || name == "cuda"));
  });
  return found != all.end() ? *found : all.front();
}

}  // namespace camshaft::trt
