// What Triton calls.
#include "triton/instance.h"

namespace camshaft::hosts::triton {
namespace {

template <class Work>
Error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    return current_error();
  }
}

Model* model_of(ModelHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(handle, &state));
  return static_cast<Model*>(state);
}

Instance* instance_of(InstanceHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(handle, &state));
  return static_cast<Instance*>(state);
}

int32_t gpu_of(InstanceHandle* handle) {
  InstanceKind kind = InstanceKind::automatic;
  check(TRITONBACKEND_ModelInstanceKind(handle, &kind));
  if (kind == InstanceKind::cpu) return CAMSHAFT_CPU;
  if (kind != InstanceKind::gpu) throw Failure("an instance's kind must be KIND_CPU or KIND_GPU");
  int32_t gpu = 0;
  check(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
  return gpu;
}

}  // namespace

Error* TRITONBACKEND_Initialize(Backend* /*backend*/) {
  return guarded([] {
    uint32_t major = 0, minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != kMajorVersion)
      throw Failure("this Triton has back-end interface " + std::to_string(major) + ", and Camshaft needs 1");
  });
}

Error* TRITONBACKEND_GetBackendAttribute(Backend* /*backend*/, BackendAttribute* attributes) {
  return guarded([&] {
    // Three on each GPU, so that transfers and answers overlap computing. One on the CPU already uses every core.
    check(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, InstanceKind::gpu, 3, nullptr, 0));
    check(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, InstanceKind::cpu, 1, nullptr, 0));
  });
}

Error* TRITONBACKEND_ModelInitialize(ModelHandle* handle) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(handle, new Model(handle))); });
}

Error* TRITONBACKEND_ModelFinalize(ModelHandle* handle) {
  return guarded([&] { delete model_of(handle); });
}

Error* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle* handle) {
  return guarded([&] {
    ModelHandle* model = nullptr;
    check(TRITONBACKEND_ModelInstanceModel(handle, &model));
    check(TRITONBACKEND_ModelInstanceSetState(handle, new Instance(handle, *model_of(model), gpu_of(handle))));
  });
}

Error* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle* handle) {
  return guarded([&] { delete instance_of(handle); });
}

Error* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* handle, RequestHandle** requests, uint32_t count) {
  return guarded([&] { instance_of(handle)->execute({requests, count}); });
}

}  // namespace camshaft::hosts::triton
