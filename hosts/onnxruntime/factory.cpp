// What ONNX Runtime calls when the library is registered.
#include <algorithm>
#include <cstdlib>
#include <deque>

#include "onnxruntime/memory.h"
#include "onnxruntime/provider.h"

namespace camshaft::hosts::ort {
namespace {

constexpr const char* kDeviceId = "device_id";

/// The GPUs to offer, first the one that "auto" stands for. With none, the CPU is offered.
std::vector<int32_t> offered_gpus() {
  const char* setting = std::getenv("CAMSHAFT_DEVICE");
  const std::string preferred = setting != nullptr ? setting : "";
  if (preferred == "cpu" || preferred == "reference") return {};
  std::vector<int32_t> gpus(camshaft_gpu_count());
  std::iota(gpus.begin(), gpus.end(), 0);
  std::stable_partition(gpus.begin(), gpus.end(), [&](int32_t gpu) { return device_name(gpu) == preferred; });
  return gpus;
}

/// ONNX Runtime's own search often finds no GPU in a container, and does not number them as CUDA does.
struct Gpu {
  explicit Gpu(int32_t ordinal)
      : memory("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, ordinal, OrtDeviceMemoryType_DEFAULT, 0,
               OrtDeviceAllocator) {
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia, ordinal, "NVIDIA",
                                                           nullptr, &hardware));
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() { Ort::GetEpApi().ReleaseHardwareDevice(hardware); }

  Ort::MemoryInfo memory;
  OrtHardwareDevice* hardware = nullptr;
};

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{} {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Camshaft"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return camshaft_version(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                             OrtEpDevice** offered, size_t room, size_t* count) noexcept {
      return guarded([&] { *count = static_cast<Factory*>(self)->offer({found, found_count}, {offered, room}); });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const* devices, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** provider) noexcept {
      return guarded([&] {
        const Ort::ConstHardwareDevice device(devices[0]);
        const bool is_gpu = device.Type() == OrtHardwareDeviceType_GPU;
        *provider = new Provider(session, logger, is_gpu ? static_cast<int32_t>(device.DeviceId()) : CAMSHAFT_CPU);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] { *allocator = memory != nullptr ? new Allocator(memory) : nullptr; });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<Allocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return guarded([&] { *transfer = camshaft_gpu_count() > 0 ? new_data_transfer() : nullptr; });
    };
  }

 private:
  size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offered) {
    size_t count = 0;
    for (const int32_t ordinal : offered_gpus()) {
      if (count == offered.size()) break;
      const Gpu& gpu = gpus_.emplace_back(ordinal);
      offered[count] = describe(gpu.hardware, ordinal);
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(offered[count++], gpu.memory));
    }
    for (const OrtHardwareDevice* device : found) {
      const bool is_cpu = Ort::ConstHardwareDevice(device).Type() == OrtHardwareDeviceType_CPU;
      if (is_cpu && count == 0) offered[count++] = describe(device, 0);
    }
    return count;
  }

  OrtEpDevice* describe(const OrtHardwareDevice* hardware, int32_t id) {
    Ort::KeyValuePairs options;
    options.Add(kDeviceId, std::to_string(id).c_str());
    OrtEpDevice* device = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(this, hardware, nullptr, options, &device));
    return device;
  }

  std::deque<Gpu> gpus_;
};

}  // namespace
}  // namespace camshaft::hosts::ort

using namespace camshaft::hosts::ort;

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                             OrtEpFactory** factories, size_t /*room*/, size_t* count) noexcept {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string message = "Camshaft's provider needs ONNX Runtime 1." + std::to_string(ORT_API_VERSION) +
                                " or later, and this is " + base->GetVersionString();
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return guarded([&] {
    factories[0] = new Factory;
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
}
#pragma GCC visibility pop
