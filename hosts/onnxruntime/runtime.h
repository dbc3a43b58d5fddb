// ONNX Runtime's interface, which the provider reaches through a table and does not link.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "common/handles.h"

namespace camshaft::hosts::ort {

constexpr const char* kProviderName = "CamshaftExecutionProvider";
/// On the PCI bus.
constexpr uint32_t kNvidia = 0x10de;

template <class Work>
OrtStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    // Never ORT_EP_FAIL, at which a Python session goes over to the CPU for good.
    const bool is_invalid = failure.code() == CAMSHAFT_INVALID;
    return Ort::GetApi().CreateStatus(is_invalid ? ORT_INVALID_ARGUMENT : ORT_FAIL, failure.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

inline int32_t gpu_of(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  const bool is_gpu = api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
                      api.MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT;
  return is_gpu ? static_cast<int32_t>(api.MemoryDevice_GetDeviceId(device)) : CAMSHAFT_CPU;
}

inline int32_t gpu_of(const OrtValue* value) { return gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(value)); }

inline void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message) {
  const Ort::Status unheeded(Ort::GetApi().Logger_LogMessage(logger, level, message.c_str(), "", 0, "Camshaft"));
}

}  // namespace camshaft::hosts::ort
