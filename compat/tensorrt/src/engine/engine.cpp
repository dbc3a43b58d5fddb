#include <algorithm>
#include <chrono>

#include "engine/plan.h"
#include "lowering/lowering.h"

using namespace camshaft::trt;

namespace nvinfer1 {
namespace {

/// `answer` for a tensor whose format has vectors, else -1.
template <class Answer>
int32_t about_vectors(const ICudaEngine& engine, const char* name, const Answer& answer) {
  return guarded(engine, "asking for a tensor's format", -1, [&] {
    const Binding& binding = engine.plan().binding(name);
    const Format& format = Format::of(binding.format);
    return format.width > 1 ? static_cast<int32_t>(answer(binding, format)) : -1;
  });
}

template <class Read>
ICudaEngine* deserialize_stream(IRuntime& runtime, const Read& read) {
  return guarded<ICudaEngine*>(runtime, "deserializeCudaEngine", nullptr, [&] {
    std::string plan;
    std::vector<char> piece(size_t{1} << 20);
    for (int64_t size = 0; (size = read(piece.data(), std::ssize(piece))) > 0;) plan.append(piece.data(), size);
    return runtime.deserializeCudaEngine(plan.data(), plan.size());
  });
}

}  // namespace

IHostMemory* ICudaEngine::serialize() const noexcept {
  return guarded<IHostMemory*>(*this, "serialize", nullptr, [&] { return new IHostMemory(mPlan->serialize()); });
}

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy strategy) noexcept {
  return guarded<IExecutionContext*>(*this, "createExecutionContext", nullptr, [&] {
    require_cuda_context(mPlan->engine().device().id);
    return new IExecutionContext(*this, strategy);
  });
}

IEngineInspector* ICudaEngine::createEngineInspector() const noexcept { return new IEngineInspector(*this); }
const char* ICudaEngine::getName() const noexcept { return mPlan->name.c_str(); }
int32_t ICudaEngine::getNbLayers() const noexcept { return static_cast<int32_t>(mPlan->engine().layers().size()); }
int32_t ICudaEngine::getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(mPlan->ranges.size()); }
int32_t ICudaEngine::getNbIOTensors() const noexcept { return static_cast<int32_t>(mPlan->bindings.size()); }
int32_t ICudaEngine::getMaxBatchSize() const noexcept { return std::max(mPlan->max_batch, 1); }
bool ICudaEngine::hasImplicitBatchDimension() const noexcept { return mPlan->max_batch > 0; }
ProfilingVerbosity ICudaEngine::getProfilingVerbosity() const noexcept { return mPlan->verbosity; }
bool ICudaEngine::isRefittable() const noexcept { return mPlan->state()->refit_source.has_value(); }
bool ICudaEngine::runsOnHost() const noexcept { return !mPlan->engine().device().id.starts_with("cuda"); }

int64_t ICudaEngine::getEngineStat(EngineStat stat) const noexcept {
  return stat == EngineStat::kTOTAL_WEIGHTS_SIZE ? static_cast<int64_t>(mPlan->engine().weight_bytes()) : 0;
}

bool ICudaEngine::isDebugTensor(const char* name) const noexcept {
  return name != nullptr && std::count(mPlan->debug_tensors.begin(), mPlan->debug_tensors.end(), name) > 0;
}

const char* ICudaEngine::getAliasedInputTensor(const char* output) const noexcept {
  return guarded<const char*>(*this, "getAliasedInputTensor", nullptr, [&] {
    const std::string& input = mPlan->binding(output).aliased_input;
    return input.empty() ? nullptr : input.c_str();
  });
}

int64_t ICudaEngine::getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept {
  return guarded<int64_t>(*this, "getDeviceMemorySizeForProfile", 0,
                          [&] { return mPlan->engine().activation_bytes(profile); });
}

int64_t ICudaEngine::getDeviceMemorySizeV2() const noexcept {
  int64_t most = 0;
  for (int32_t i = 0; i < getNbOptimizationProfiles(); ++i) most = std::max(most, getDeviceMemorySizeForProfileV2(i));
  return most;
}

const char* ICudaEngine::getIOTensorName(int32_t index) const noexcept {
  if (index >= 0 && index < getNbIOTensors()) return mPlan->bindings[index].name.c_str();
  report(Level::kERROR, fmt::format("there is no tensor {}: the engine has {}", index, getNbIOTensors()));
  return nullptr;
}

TensorIOMode ICudaEngine::getTensorIOMode(const char* name) const noexcept {
  for (const Binding& binding : mPlan->bindings) {
    if (name != nullptr && binding.name == name) return binding.is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  return TensorIOMode::kNONE;
}

DataType ICudaEngine::getTensorDataType(const char* name) const noexcept {
  return guarded(*this, "getTensorDataType", DataType::kFLOAT, [&] { return mPlan->binding(name).type; });
}

Dims ICudaEngine::getTensorShape(const char* name) const noexcept {
  return guarded(*this, "getTensorShape", kInvalidDims, [&] { return to_dims(mPlan->binding(name).dims); });
}

bool ICudaEngine::isShapeInferenceIO(const char* name) const noexcept {
  return guarded(*this, "isShapeInferenceIO", false, [&] { return mPlan->binding(name).is_shape; });
}

TensorFormat ICudaEngine::getTensorFormat(const char* name, int32_t) const noexcept {
  return guarded(*this, "getTensorFormat", TensorFormat::kLINEAR, [&] { return mPlan->binding(name).format; });
}

const char* ICudaEngine::getTensorFormatDesc(const char* name, int32_t) const noexcept {
  return guarded<const char*>(*this, "getTensorFormatDesc", nullptr,
                              [&] { return Format::of(mPlan->binding(name).format).description; });
}

int32_t ICudaEngine::getTensorVectorizedDim(const char* name, int32_t) const noexcept {
  return about_vectors(*this, name,
                       [](const Binding& b, const Format& f) { return f.channel_axis(std::ssize(b.dims)); });
}

int32_t ICudaEngine::getTensorComponentsPerElement(const char* name, int32_t) const noexcept {
  return about_vectors(*this, name, [](const Binding&, const Format& f) { return f.width; });
}

int32_t ICudaEngine::getTensorBytesPerComponent(const char* name, int32_t) const noexcept {
  return static_cast<int32_t>(size_of(to_dtype(getTensorDataType(name))));
}

Dims ICudaEngine::getProfileShape(const char* name, int32_t profile, OptProfileSelector which) const noexcept {
  return guarded(*this, "getProfileShape", kInvalidDims, [&] {
    const Ints& sizes = selected(mPlan->range(name, profile), which);
    return to_dims(mPlan->binding(name).is_shape ? mPlan->binding(name).dims : sizes);
  });
}

const int64_t* ICudaEngine::getProfileTensorValuesV2(const char* name, int32_t profile,
                                                     OptProfileSelector which) const noexcept {
  return guarded<const int64_t*>(*this, "getProfileTensorValues", nullptr, [&] {
    if (!mPlan->binding(name).is_shape) fail("\"{}\" is not a shape tensor", name);
    return selected(mPlan->range(name, profile), which).data();
  });
}

const int32_t* ICudaEngine::getProfileTensorValues(const char* name, int32_t profile,
                                                   OptProfileSelector which) const noexcept {
  const int64_t* values = getProfileTensorValuesV2(name, profile, which);
  return values != nullptr ? narrowed(values, volume(mPlan->binding(name).dims)) : nullptr;
}

int32_t ICudaEngine::getBindingIndex(const char* name) const noexcept {
  const std::vector<std::string>& names = mPlan->binding_names;
  const auto found = name != nullptr ? std::find(names.begin(), names.end(), name) : names.end();
  return found != names.end() ? static_cast<int32_t>(found - names.begin()) : -1;
}

const char* ICudaEngine::getBindingName(int32_t binding) const noexcept {
  return tensorAt(binding) != nullptr ? mPlan->binding_names[binding].c_str() : nullptr;
}

const char* ICudaEngine::tensorAt(int32_t binding) const noexcept {
  return getIOTensorName(binding >= 0 && binding < getNbBindings() ? binding % getNbIOTensors() : binding);
}

ICudaEngine* IRuntime::deserializeCudaEngine(const void* plan, size_t size, IPluginFactory*) noexcept {
  return guarded<ICudaEngine*>(*this, "deserializeCudaEngine", nullptr, [&] {
    const auto started = std::chrono::steady_clock::now();
    auto loaded =
        Plan::load({static_cast<const char*>(plan), plan != nullptr ? size : 0}, load_options(*this, mAllocator));
    const auto elapsed =
        std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
    report(Level::kINFO, fmt::format("Loaded engine size: {} MiB", size >> 20));
    report(Level::kVERBOSE, fmt::format("Deserialization required {} microseconds.", elapsed.count()));
    return new ICudaEngine(*this, std::move(loaded), mAllocator);
  });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReader& reader) noexcept {
  return deserialize_stream(*this, [&](void* target, int64_t bytes) { return reader.read(target, bytes); });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReaderV2& reader) noexcept {
  return deserialize_stream(*this, [&](void* target, int64_t bytes) { return reader.read(target, bytes, nullptr); });
}

void IRuntime::setDLACore(int32_t core) noexcept {
  if (core >= 0) report(Level::kWARNING, "setDLACore is ignored: Camshaft does not use the DLA");
}

}  // namespace nvinfer1
