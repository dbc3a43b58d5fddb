#include "engine/context_state.h"

using namespace camshaft::trt;

namespace nvinfer1 {

class IExecutionContext::State : public ContextState {
  using ContextState::ContextState;
};

IExecutionContext::IExecutionContext(const ICudaEngine& engine, ExecutionContextAllocationStrategy strategy)
    : Reporter(engine), mEngine(engine), mState(std::make_unique<State>(engine)) {
  mRuntimeConfig.setExecutionContextAllocationStrategy(strategy);
  if (engine.allocator() == nullptr || strategy == ExecutionContextAllocationStrategy::kUSER_MANAGED) return;
  if (const size_t bytes = engine.getDeviceMemorySize()) mState->allocate_memory(*engine.allocator(), bytes);
}

IExecutionContext::~IExecutionContext() {
  // The allocator may hand the memory on at once, so no run may still be using it.
  if (mState->allocated) succeeds(*this, "destroying a context", [&] { mState->core.check(); });
}

bool IExecutionContext::setTensorDebugState(const char* name, bool isOn) noexcept {
  return succeeds(*this, "setTensorDebugState", [&] { mState->debug_state(name) = isOn; });
}

bool IExecutionContext::getDebugState(const char* name) const noexcept {
  return guarded(*this, "getDebugState", false, [&] { return mState->debug_state(name); });
}

bool IExecutionContext::setAllTensorsDebugState(bool isOn) noexcept {
  for (auto& [name, state] : mState->debug_states) state = isOn;
  return true;
}

int32_t IExecutionContext::getOptimizationProfile() const noexcept { return mState->profile; }

bool IExecutionContext::setOptimizationProfile(int32_t profile) noexcept {
  return succeeds(*this, "setOptimizationProfile", [&] { mState->set_profile(profile); });
}

bool IExecutionContext::setInputShape(const char* name, const Dims& dims) noexcept {
  return succeeds(*this, "setInputShape", [&] { mState->set_shape(mState->slot(name), dims); });
}

bool IExecutionContext::setInputShapeBinding(int32_t binding, const int32_t* values) noexcept {
  return succeeds(*this, "setInputShapeBinding", [&] {
    State::Slot& slot = mState->slot(mEngine.tensorAt(binding));
    if (!slot.binding.is_shape || !slot.binding.is_input || values == nullptr)
      fail("\"{}\" is not a shape tensor, or has no values", slot.binding.name);
    slot.values = Ints(values, values + volume(slot.dims));
  });
}

bool IExecutionContext::getShapeBinding(int32_t binding, int32_t* values) const noexcept {
  return succeeds(*this, "getShapeBinding", [&] {
    const State::Slot& slot = mState->slot(mEngine.tensorAt(binding));
    if (!slot.binding.is_shape) fail("\"{}\" is not a shape tensor", slot.binding.name);
    const Ints found = slot.binding.is_input ? State::values_of(slot) : mState->output_values(slot);
    std::copy(found.begin(), found.end(), values);
  });
}

Dims IExecutionContext::getTensorShape(const char* name) const noexcept {
  return guarded(*this, "getTensorShape", kInvalidDims, [&] { return to_dims(mState->shape_of(mState->slot(name))); });
}

Dims IExecutionContext::getTensorStrides(const char* name) const noexcept {
  return guarded(*this, "getTensorStrides", kInvalidDims, [&] {
    State::Slot& slot = mState->slot(name);
    const Ints dims = mState->shape_of(slot);
    if (std::count(dims.begin(), dims.end(), -1) > 0) fail("the shape of \"{}\" is not known yet", name);
    return to_dims(Format::of(slot.binding.format).strides(dims));
  });
}

bool IExecutionContext::allInputDimensionsSpecified() const noexcept {
  const auto has_dims = [](const State::Slot& slot) { return slot.binding.is_shape || State::is_specified(slot); };
  return std::all_of(mState->slots.begin(), mState->slots.end(), has_dims);
}

bool IExecutionContext::allInputShapesSpecified() const noexcept {
  const auto has_values = [](const State::Slot& slot) { return !slot.binding.is_shape || State::is_specified(slot); };
  return std::all_of(mState->slots.begin(), mState->slots.end(), has_values);
}

int32_t IExecutionContext::inferShapes(int32_t capacity, const char** names) noexcept {
  return guarded(*this, "inferShapes", -1, [&] {
    int32_t missing = 0;
    for (const State::Slot& slot : mState->slots) {
      if (State::is_specified(slot)) continue;
      if (missing < capacity) names[missing] = slot.binding.name.c_str();
      ++missing;
    }
    if (missing > 0) return missing;
    mState->bind_shapes();
    mState->write_shape_outputs();
    return 0;
  });
}

int64_t IExecutionContext::getMaxOutputSize(const char* name) const noexcept {
  return guarded<int64_t>(*this, "getMaxOutputSize", -1, [&] {
    const State::Slot& slot = mState->slot(name);
    if (slot.binding.is_input) fail("\"{}\" is an input", name);
    if (slot.binding.is_shape) return mState->bytes_of(slot, slot.dims);
    mState->bind_shapes();
    Ints shape = slot.cache != nullptr ? slot.view.shape : mState->plan.engine().largest_shape(name);
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = slot.view.shape[i] >= 0 ? slot.view.shape[i] : shape[i];
    const int64_t bytes = mState->bytes_of(slot, shape);
    if (bytes < 0) fail("the size of \"{}\" depends on data, and has no bound here. Give it an output allocator", name);
    return bytes;
  });
}

bool IExecutionContext::setTensorAddress(const char* name, void* data) noexcept {
  return succeeds(*this, "setTensorAddress", [&] {
    State::Slot& slot = mState->slot(name);
    slot.address = data;
    slot.values.reset();
  });
}

const void* IExecutionContext::getTensorAddress(const char* name) const noexcept {
  return guarded<void*>(*this, "getTensorAddress", nullptr, [&] { return mState->slot(name).address; });
}

bool IExecutionContext::setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
  return succeeds(*this, "setOutputAllocator", [&] {
    if (mState->slot(name).binding.is_input) fail("\"{}\" is an input", name);
    if (mState->slot(name).binding.is_shape) fail("\"{}\" is an output for shapes, so give it a host address", name);
    mState->slot(name).allocator = allocator;
  });
}

IOutputAllocator* IExecutionContext::getOutputAllocator(const char* name) const noexcept {
  return guarded<IOutputAllocator*>(*this, "getOutputAllocator", nullptr, [&] { return mState->slot(name).allocator; });
}

void IExecutionContext::setDeviceMemory(void* memory) noexcept {
  int64_t least = INT64_MAX;
  for (int32_t i = 0; i < mEngine.getNbOptimizationProfiles(); ++i)
    least = std::min(least, mEngine.getDeviceMemorySizeForProfileV2(i));
  setDeviceMemoryV2(memory, least);
}

void IExecutionContext::setDeviceMemoryV2(void* memory, int64_t size) noexcept {
  succeeds(*this, "setDeviceMemory", [&] { mState->lend_memory(memory, std::max<int64_t>(size, 0)); });
}

bool IExecutionContext::reportToProfiler() const noexcept {
  return succeeds(*this, "reportToProfiler", [&] {
    if (mProfiler == nullptr) fail("the context has no profiler");
    const std::vector<double> times = mState->core.time_layers(1);
    const std::vector<camshaft::LayerInfo> layers = mState->plan.engine().layers(mState->core.profile());
    for (size_t i = 0; i < layers.size(); ++i)
      mProfiler->reportLayerTime(layers[i].name.c_str(), static_cast<float>(times[i]));
  });
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) noexcept {
  const bool ran = succeeds(*this, "enqueue", [&] {
    mState->enqueue(stream);
    if (mListener != nullptr) mState->show_debug_tensors(*mListener, stream);
    if (mConsumed != nullptr) mState->signal(mConsumed, stream);
  });
  return ran && (mProfiler == nullptr || !mEmitsProfile || reportToProfiler());
}

bool IExecutionContext::enqueue(int32_t batch, void* const* bindings, cudaStream_t stream,
                                cudaEvent_t* consumed) noexcept {
  if (!succeeds(*this, "enqueue", [&] { mState->take_bindings(batch, bindings); }) || !enqueueV3(stream)) return false;
  return consumed == nullptr || succeeds(*this, "enqueue", [&] { mState->signal(*consumed, stream); });
}

bool IExecutionContext::execute(int32_t batch, void* const* bindings) noexcept {
  cudaEvent_t finished = nullptr;
  return enqueue(batch, bindings, nullptr, &finished);
}

}  // namespace nvinfer1
