// Loading and running. Tensors go by name, or as in TensorRT 8 by binding index: with K profiles, each tensor has K.
#pragma once

#include "camshaft_trt/plugins.h"

// clang-format off
#define CAMSHAFT_TRT_IGNORED_BY_CONTEXT(F) \
  F(IGNORED, bool, DebugSync, debug_sync, ) \
  F(IGNORED, ProfilingVerbosity, NvtxVerbosity, nvtx_verbosity, ) \
  F(IGNORED, size_t, PersistentCacheLimit, persistent_cache_limit, )
#define CAMSHAFT_TRT_IGNORED_BY_RUNTIME(F) \
  F(IGNORED, int32_t, MaxThreads, max_threads, 1) \
  F(IGNORED, TempfileControlFlags, TempfileControlFlags, tempfile_control_flags, 3)
// clang-format on

namespace camshaft {
namespace trt {
struct Plan;
}
}  // namespace camshaft

namespace nvinfer1 {

class IEngineInspector;
class IExecutionContext;
class IPluginFactory;

/// The flags are kept, and the plan is always whole.
class ISerializationConfig {
  CAMSHAFT_TRT_FLAGS(bool, SerializationFlag, Flag, 0)
};

class IRuntimeConfig {
 public:
  void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy strategy) noexcept {
    mStrategy = strategy;
  }
  ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy() const noexcept { return mStrategy; }

 private:
  ExecutionContextAllocationStrategy mStrategy{};
};

class TENSORRTAPI ICudaEngine : public camshaft::trt::Reporter {
 public:
  ICudaEngine(Reporter const& reporter, std::shared_ptr<camshaft::trt::Plan const> plan, IGpuAllocator* allocator)
      : Reporter(reporter), mPlan(std::move(plan)), mAllocator(allocator) {}
  void destroy() noexcept { delete this; }

  IHostMemory* serialize() const noexcept;
  ISerializationConfig* createSerializationConfig() noexcept { return new ISerializationConfig(); }
  IHostMemory* serializeWithConfig(ISerializationConfig const& config) const noexcept {
    if (config.getFlags() != 0) ignore("a serialization flag");
    return serialize();
  }
  /// Whatever the strategy, a context allocates the activation memory that `setDeviceMemory` has not given it.
  IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept;
  IRuntimeConfig* createRuntimeConfig() noexcept { return new IRuntimeConfig(); }
  IExecutionContext* createExecutionContext(IRuntimeConfig* config) noexcept {
    return config != nullptr ? createExecutionContext(config->getExecutionContextAllocationStrategy())
                             : createExecutionContext();
  }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  IEngineInspector* createEngineInspector() const noexcept;

  char const* getName() const noexcept;
  int32_t getNbLayers() const noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  int32_t getMaxBatchSize() const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  ProfilingVerbosity getProfilingVerbosity() const noexcept;
  bool isRefittable() const noexcept;
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept { return {}; }
  TacticSources getTacticSources() const noexcept { return 0; }
  int32_t getNbAuxStreams() const noexcept { return 0; }
  int64_t getEngineStat(EngineStat stat) const noexcept;
  bool isDebugTensor(char const* name) const noexcept;
  /// The cache that an output of a KV-cache update is a new version of, else null. They may be bound to one address.
  char const* getAliasedInputTensor(char const* output) const noexcept;

  // No weights can be streamed.
  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  bool setWeightStreamingBudget(int64_t) noexcept { return refuse("setWeightStreamingBudget"); }
  bool setWeightStreamingBudgetV2(int64_t) noexcept { return refuse("setWeightStreamingBudgetV2"); }
  int64_t getWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  int64_t getMinimumWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }

  /// Whether addresses are host addresses, because the engine runs on the CPU. Camshaft's own.
  bool runsOnHost() const noexcept;
  /// At a profile's optimum shapes.
  int64_t getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept;
  int64_t getDeviceMemorySizeV2() const noexcept;
  size_t getDeviceMemorySizeForProfile(int32_t profile) const noexcept {
    return getDeviceMemorySizeForProfileV2(profile);
  }
  size_t getDeviceMemorySize() const noexcept { return getDeviceMemorySizeV2(); }

  int32_t getNbIOTensors() const noexcept;
  char const* getIOTensorName(int32_t index) const noexcept;
  TensorIOMode getTensorIOMode(char const* name) const noexcept;
  DataType getTensorDataType(char const* name) const noexcept;
  Dims getTensorShape(char const* name) const noexcept;
  bool isShapeInferenceIO(char const* name) const noexcept;
  TensorLocation getTensorLocation(char const* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  TensorFormat getTensorFormat(char const* name, int32_t profile = 0) const noexcept;
  char const* getTensorFormatDesc(char const* name, int32_t profile = 0) const noexcept;
  int32_t getTensorVectorizedDim(char const* name, int32_t profile = 0) const noexcept;
  int32_t getTensorComponentsPerElement(char const* name, int32_t profile = 0) const noexcept;
  int32_t getTensorBytesPerComponent(char const* name, int32_t profile = 0) const noexcept;
  Dims getProfileShape(char const* name, int32_t profile, OptProfileSelector which) const noexcept;
  int64_t const* getProfileTensorValuesV2(char const* name, int32_t profile, OptProfileSelector which) const noexcept;
  int32_t const* getProfileTensorValues(char const* name, int32_t profile, OptProfileSelector which) const noexcept;

  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  int32_t getBindingIndex(char const* name) const noexcept;
  char const* getBindingName(int32_t binding) const noexcept;
  /// The name of the tensor behind a binding. Camshaft's own.
  char const* tensorAt(int32_t binding) const noexcept;
  bool bindingIsInput(int32_t i) const noexcept { return getTensorIOMode(tensorAt(i)) == TensorIOMode::kINPUT; }
  Dims getBindingDimensions(int32_t i) const noexcept { return getTensorShape(tensorAt(i)); }
  DataType getBindingDataType(int32_t i) const noexcept { return getTensorDataType(tensorAt(i)); }
  bool isShapeBinding(int32_t i) const noexcept { return isShapeInferenceIO(tensorAt(i)); }
  bool isExecutionBinding(int32_t i) const noexcept { return !isShapeBinding(i); }
  TensorLocation getLocation(int32_t i) const noexcept { return getTensorLocation(tensorAt(i)); }
  TensorFormat getBindingFormat(int32_t i) const noexcept { return getTensorFormat(tensorAt(i)); }
  char const* getBindingFormatDesc(int32_t i) const noexcept { return getTensorFormatDesc(tensorAt(i)); }
  int32_t getBindingVectorizedDim(int32_t i) const noexcept { return getTensorVectorizedDim(tensorAt(i)); }
  int32_t getBindingComponentsPerElement(int32_t i) const noexcept {
    return getTensorComponentsPerElement(tensorAt(i));
  }
  int32_t getBindingBytesPerComponent(int32_t i) const noexcept { return getTensorBytesPerComponent(tensorAt(i)); }
  Dims getProfileDimensions(int32_t i, int32_t profile, OptProfileSelector which) const noexcept {
    return getProfileShape(tensorAt(i), profile, which);
  }
  int32_t const* getProfileShapeValues(int32_t profile, int32_t i, OptProfileSelector which) const noexcept {
    return getProfileTensorValues(tensorAt(i), profile, which);
  }

  camshaft::trt::Plan const& plan() const noexcept { return *mPlan; }
  /// That of the builder or runtime that made it, or null.
  IGpuAllocator* allocator() const noexcept { return mAllocator; }

 private:
  std::shared_ptr<camshaft::trt::Plan const> mPlan;
  IGpuAllocator* mAllocator;
};

/// One caller's addresses, shapes and activation memory. It may outlive its engine.
class TENSORRTAPI IExecutionContext : public camshaft::trt::Reporter {
 public:
  IExecutionContext(ICudaEngine const& engine, ExecutionContextAllocationStrategy strategy);
  ~IExecutionContext();
  void destroy() noexcept { delete this; }

  ICudaEngine const& getEngine() const noexcept { return mEngine; }
  char const* getName() const noexcept { return mName.c_str(); }
  void setName(char const* name) noexcept { mName = name != nullptr ? name : ""; }
  int32_t getOptimizationProfile() const noexcept;
  bool setOptimizationProfile(int32_t profile) noexcept;
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) noexcept { return setOptimizationProfile(profile); }

  bool setInputShape(char const* name, Dims const& dims) noexcept;
  Dims getTensorShape(char const* name) const noexcept;
  Dims getTensorStrides(char const* name) const noexcept;
  bool allInputDimensionsSpecified() const noexcept;
  bool allInputShapesSpecified() const noexcept;
  /// The number of inputs that still lack a shape, up to `capacity` of which it names; or -1 if the shapes clash.
  int32_t inferShapes(int32_t capacity, char const** names) noexcept;
  int64_t getMaxOutputSize(char const* name) const noexcept;

  bool setTensorAddress(char const* name, void* data) noexcept;
  bool setInputTensorAddress(char const* name, void const* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(char const* name, void* data) noexcept { return setTensorAddress(name, data); }
  void const* getTensorAddress(char const* name) const noexcept;
  void* getOutputTensorAddress(char const* name) const noexcept { return const_cast<void*>(getTensorAddress(name)); }
  bool setOutputAllocator(char const* name, IOutputAllocator* allocator) noexcept;
  IOutputAllocator* getOutputAllocator(char const* name) const noexcept;
  /// Activations go there as far as they fit. Without a size, it is that of the profile that needs least.
  void setDeviceMemory(void* memory) noexcept;
  void setDeviceMemoryV2(void* memory, int64_t size) noexcept;
  size_t updateDeviceMemorySizeForShapes() noexcept {
    return mEngine.getDeviceMemorySizeForProfile(getOptimizationProfile());
  }

  /// With a profiler, each run is followed by one that times the layers.
  void setProfiler(IProfiler* profiler) noexcept { mProfiler = profiler; }
  IProfiler* getProfiler() const noexcept { return mProfiler; }
  void setEnqueueEmitsProfile(bool emits) noexcept { mEmitsProfile = emits; }
  bool getEnqueueEmitsProfile() const noexcept { return mEmitsProfile; }
  bool reportToProfiler() const noexcept;

  /// With a listener, a run waits for its debug tensors, and shows it those whose state is on, as all are at first.
  bool setDebugListener(IDebugListener* listener) noexcept {
    mListener = listener;
    return true;
  }
  IDebugListener* getDebugListener() noexcept { return mListener; }
  bool setTensorDebugState(char const* name, bool isOn) noexcept;
  bool getDebugState(char const* name) const noexcept;
  bool setAllTensorsDebugState(bool isOn) noexcept;
  bool setUnfusedTensorsDebugState(bool isOn) noexcept { return !isOn || refuse("setUnfusedTensorsDebugState"); }
  bool getUnfusedTensorsDebugState() const noexcept { return false; }
  bool setCommunicator(void*) noexcept { return refuse("setCommunicator"); }
  IRuntimeConfig* getRuntimeConfig() const noexcept { return &mRuntimeConfig; }

  /// Each run records it once all its work is queued.
  bool setInputConsumedEvent(cudaEvent_t event) noexcept {
    mConsumed = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept { return mConsumed; }
  void setAuxStreams(cudaStream_t*, int32_t) noexcept { ignore("aux_streams"); }
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_IGNORED_BY_CONTEXT)
  CAMSHAFT_TRT_IGNORED(IGpuAllocator*, TemporaryStorageAllocator, temporary_allocator, )

  bool enqueueV3(cudaStream_t stream) noexcept;
  /// Runs after the work on the default stream, and waits.
  bool executeV2(void* const* bindings) noexcept { return execute(1, bindings); }
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept {
    return enqueue(1, bindings, stream, consumed);
  }
  /// On an engine with an explicit batch, it is an error if `batch` is more than the inputs hold.
  bool execute(int32_t batch, void* const* bindings) noexcept;
  bool enqueue(int32_t batch, void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept;

  bool setBindingDimensions(int32_t i, Dims const& dims) noexcept { return setInputShape(mEngine.tensorAt(i), dims); }
  Dims getBindingDimensions(int32_t i) const noexcept { return getTensorShape(mEngine.tensorAt(i)); }
  Dims getStrides(int32_t i) const noexcept { return getTensorStrides(mEngine.tensorAt(i)); }
  bool setInputShapeBinding(int32_t binding, int32_t const* values) noexcept;
  bool getShapeBinding(int32_t binding, int32_t* values) const noexcept;

 private:
  class State;
  ICudaEngine mEngine;
  std::unique_ptr<State> mState;
  std::string mName;
  mutable IRuntimeConfig mRuntimeConfig;
  IProfiler* mProfiler = nullptr;
  IDebugListener* mListener = nullptr;
  cudaEvent_t mConsumed = nullptr;
  bool mEmitsProfile = true;
};

/// Each text is valid until the next call.
class TENSORRTAPI IEngineInspector : public camshaft::trt::Reporter {
 public:
  explicit IEngineInspector(ICudaEngine const& engine) : Reporter(engine), mEngine(engine) {}

  /// The context chooses the profile that is described.
  bool setExecutionContext(IExecutionContext const* context) noexcept {
    mContext = context;
    return true;
  }
  IExecutionContext const* getExecutionContext() const noexcept { return mContext; }
  char const* getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept;
  char const* getEngineInformation(LayerInformationFormat format) const noexcept;

 private:
  ICudaEngine mEngine;
  IExecutionContext const* mContext = nullptr;
  mutable std::string mText;
};

class TENSORRTAPI IRuntime : public camshaft::trt::Reporter {
 public:
  explicit IRuntime(ILogger& logger) : Reporter(logger) {}
  void destroy() noexcept { delete this; }

  ICudaEngine* deserializeCudaEngine(void const* plan, size_t size, IPluginFactory* = nullptr) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  void setTemporaryDirectory(char const*) noexcept { ignore("temporary_directory"); }
  char const* getTemporaryDirectory() const noexcept { return nullptr; }
  IRuntime* loadRuntime(char const*) noexcept {
    refuse("loadRuntime");
    return nullptr;
  }
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_IGNORED_BY_RUNTIME)
  /// The contexts of its engines take their activation memory from it.
  void setGpuAllocator(IGpuAllocator* allocator) noexcept { mAllocator = allocator; }
  IGpuAllocator* getGpuAllocator() const noexcept { return mAllocator; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getDLACore() const noexcept { return -1; }
  void setDLACore(int32_t core) noexcept;
  /// A plan never holds host code, so this decides nothing.
  void setEngineHostCodeAllowed(bool allowed) noexcept { mHostCodeAllowed = allowed; }
  bool getEngineHostCodeAllowed() const noexcept { return mHostCodeAllowed; }

 private:
  bool mHostCodeAllowed = false;
  IGpuAllocator* mAllocator = nullptr;
};

inline IRuntime* createInferRuntime(ILogger& logger) noexcept { return new IRuntime(logger); }

}  // namespace nvinfer1
