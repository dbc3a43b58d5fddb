#pragma once

#include <array>
#include <map>

#include "camshaft_trt/plugins.h"
#include "camshaft_trt/tuning.h"

// clang-format off
#define CAMSHAFT_TRT_CONFIG(F) \
  F(STORED, ProfilingVerbosity, ProfilingVerbosity, profiling_verbosity, ) \
  F(STORED, int32_t, BuilderOptimizationLevel, builder_optimization_level, 3) \
  F(STORED, DeviceType, DefaultDeviceType, default_device_type, ) \
  F(STORED, int32_t, DLACore, DLA_core, -1) \
  F(STORED, EngineCapability, EngineCapability, engine_capability, ) \
  CAMSHAFT_TRT_IGNORED_CONFIG(F) \
  F(DERIVED, size_t, MaxWorkspaceSize, max_workspace_size, getMemoryPoolLimit(MemoryPoolType::kWORKSPACE), \
    setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, value))
/// The build says so when one of these has been changed.
#define CAMSHAFT_TRT_IGNORED_CONFIG(F) \
  F(STORED, int32_t, AvgTimingIterations, avg_timing_iterations, 1) \
  F(STORED, int32_t, MinTimingIterations, min_timing_iterations, 1) \
  F(STORED, HardwareCompatibilityLevel, HardwareCompatibilityLevel, hardware_compatibility_level, ) \
  F(STORED, int32_t, MaxAuxStreams, max_aux_streams, -1) \
  F(STORED, RuntimePlatform, RuntimePlatform, runtime_platform, ) \
  F(STORED, int32_t, MaxNbTactics, max_num_tactics, -1) \
  F(STORED_OK, TilingOptimizationLevel, TilingOptimizationLevel, tiling_optimization_level, ) \
  F(STORED_OK, int64_t, L2LimitForTiling, l2_limit_for_tiling, -1)
#define CAMSHAFT_TRT_IGNORED_BY_BUILDER(F) F(IGNORED, int32_t, MaxThreads, max_threads, 1)
// clang-format on

namespace nvinfer1 {

class ICudaEngine;
class ILayer;
class INetworkDefinition;

/// It belongs to its builder, and to any configuration that it is added to.
class TENSORRTAPI IOptimizationProfile : public std::enable_shared_from_this<IOptimizationProfile> {
 public:
  /// The least, optimum and greatest, by input name. One that is not set has rank -1.
  using Ranges = std::map<std::string, std::array<Dims, 3>>;

  /// False if it does not agree with those already set for the input.
  bool setDimensions(char const* input, OptProfileSelector which, Dims const& dims) noexcept;
  Dims getDimensions(char const* input, OptProfileSelector which) const noexcept;
  bool setShapeValues(char const* input, OptProfileSelector which, int32_t const* values, int32_t count) noexcept;
  bool setShapeValuesV2(char const* input, OptProfileSelector which, int64_t const* values, int32_t count) noexcept;
  int64_t const* getShapeValuesV2(char const* input, OptProfileSelector which) const noexcept;
  int32_t const* getShapeValues(char const* input, OptProfileSelector which) const noexcept;
  int32_t getNbShapeValues(char const* input) const noexcept;
  bool isValid() const noexcept;

  /// False unless it is from 0 to 1. The build logs that it is ignored.
  bool setExtraMemoryTarget(float target) noexcept {
    bool const isValid = target >= 0 && target <= 1;
    if (isValid) mTarget = target;
    return isValid;
  }
  float getExtraMemoryTarget() const noexcept { return mTarget; }

  Ranges shapes, values;

 private:
  float mTarget = 1;
};

class TENSORRTAPI IBuilderConfig {
 public:
  explicit IBuilderConfig(ILogger& logger);
  void destroy() noexcept { delete this; }
  void reset() noexcept { *this = IBuilderConfig(*mLogger); }

  CAMSHAFT_TRT_FLAGS(void, BuilderFlag, Flag, camshaft::trt::bit(BuilderFlag::kTF32))
  CAMSHAFT_TRT_FLAGS(void, QuantizationFlag, QuantizationFlag, 0)
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_CONFIG)

  size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept;
  void setMemoryPoolLimit(MemoryPoolType pool, size_t bytes) noexcept { poolLimits[pool] = bytes; }
  TacticSources getTacticSources() const noexcept { return mTacticSources; }
  bool setTacticSources(TacticSources sources) noexcept {
    mTacticSources = sources;
    return true;
  }
  bool getPreviewFeature(PreviewFeature feature) const noexcept {
    return (previews & camshaft::trt::bit(feature)) != 0;
  }
  void setPreviewFeature(PreviewFeature feature, bool enable) noexcept {
    previews = enable ? previews | camshaft::trt::bit(feature) : previews & ~camshaft::trt::bit(feature);
  }
  bool canRunOnDLA(ILayer const*) const noexcept { return false; }
  void setDeviceType(ILayer const* layer, DeviceType type) noexcept { layerDevices[layer] = type; }
  void resetDeviceType(ILayer const* layer) noexcept { layerDevices.erase(layer); }
  bool isDeviceTypeSet(ILayer const* layer) const noexcept { return layerDevices.count(layer) > 0; }
  DeviceType getDeviceType(ILayer const* layer) const noexcept {
    return isDeviceTypeSet(layer) ? layerDevices.at(layer) : getDefaultDeviceType();
  }
  void setPluginsToSerialize(char const* const* paths, int32_t count) noexcept {
    pluginLibraries.assign(paths, paths + count);
  }
  int32_t getNbPluginsToSerialize() const noexcept { return static_cast<int32_t>(pluginLibraries.size()); }
  char const* getPluginToSerialize(int32_t i) const noexcept {
    return i >= 0 && i < getNbPluginsToSerialize() ? pluginLibraries[i].c_str() : nullptr;
  }
  bool setRemoteAutoTuningConfig(char const*) noexcept {
    return camshaft::trt::Reporter(*mLogger).refuse("setRemoteAutoTuningConfig");
  }
  char const* getRemoteAutoTuningConfig() const noexcept { return nullptr; }

  /// Its index, or -1 if it is not valid.
  int32_t addOptimizationProfile(IOptimizationProfile const* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(profiles.size()); }
  bool setCalibrationProfile(IOptimizationProfile const* profile) noexcept;
  IOptimizationProfile const* getCalibrationProfile() const noexcept { return mCalibrationProfile.get(); }

  /// Bytes that are not a Camshaft timing cache give a warning and an empty cache.
  ITimingCache* createTimingCache(void const* bytes, size_t size) const noexcept;
  bool setTimingCache(ITimingCache const& cache, bool) noexcept {
    mTimingCache = std::make_shared<ITimingCache>(cache);
    return true;
  }
  ITimingCache const* getTimingCache() const noexcept { return mTimingCache.get(); }

  IInt8Calibrator* getInt8Calibrator() const noexcept { return mCalibrator; }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { mCalibrator = calibrator; }
  IAlgorithmSelector* getAlgorithmSelector() const noexcept { return mSelector; }
  void setAlgorithmSelector(IAlgorithmSelector* selector) noexcept { mSelector = selector; }
  IProgressMonitor* getProgressMonitor() const noexcept { return mMonitor; }
  void setProgressMonitor(IProgressMonitor* monitor) noexcept { mMonitor = monitor; }
  cudaStream_t getProfileStream() const noexcept { return mProfileStream; }
  void setProfileStream(cudaStream_t stream) noexcept { mProfileStream = stream; }

  std::vector<std::shared_ptr<IOptimizationProfile const>> profiles;
  std::map<MemoryPoolType, size_t> poolLimits;
  std::map<ILayer const*, DeviceType> layerDevices;
  std::vector<std::string> pluginLibraries;
  uint32_t previews = 0;

 private:
  void edited() noexcept {}

  ILogger* mLogger;
  TacticSources mTacticSources;
  std::shared_ptr<IOptimizationProfile const> mCalibrationProfile;
  std::shared_ptr<ITimingCache> mTimingCache;
  IInt8Calibrator* mCalibrator = nullptr;
  IAlgorithmSelector* mSelector = nullptr;
  IProgressMonitor* mMonitor = nullptr;
  cudaStream_t mProfileStream = nullptr;
};

/// It builds for $CAMSHAFT_DEVICE, else for the current GPU if there is one, else for the CPU.
class TENSORRTAPI IBuilder : public camshaft::trt::Reporter {
 public:
  explicit IBuilder(ILogger& logger) : Reporter(logger), ownConfig(logger) {}
  void destroy() noexcept { delete this; }

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept;
  IBuilderConfig* createBuilderConfig() noexcept { return new IBuilderConfig(*getLogger()); }
  IOptimizationProfile* createOptimizationProfile() noexcept;
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition&, IBuilderConfig&, IHostMemory*& kernelText) noexcept {
    refuse("buildSerializedNetwork with kernel text");
    kernelText = nullptr;
    return nullptr;
  }
  bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                      IStreamWriter& writer) noexcept;
  bool isNetworkSupported(INetworkDefinition const& network, IBuilderConfig const& config) const noexcept;

  /// True on a GPU.
  bool platformHasFastFp16() const noexcept;
  bool platformHasFastInt8() const noexcept { return platformHasFastFp16(); }
  bool platformHasTf32() const noexcept;
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }
  void setMaxBatchSize(int32_t size) noexcept { *mMaxBatch = size; }
  int32_t getMaxBatchSize() const noexcept { return *mMaxBatch > 0 ? *mMaxBatch : 1; }
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  void reset() noexcept {
    ownConfig.reset();
    mMaxBatch = std::make_shared<int32_t>(0);
  }
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_IGNORED_BY_BUILDER)
  /// The contexts of its engines take their activation memory from it.
  void setGpuAllocator(IGpuAllocator* allocator) noexcept { mAllocator = allocator; }
  IGpuAllocator* getGpuAllocator() const noexcept { return mAllocator; }

  // TensorRT 7 kept the settings on the builder.
  INetworkDefinition* createNetwork() noexcept {
    setMaxBatchSize(getMaxBatchSize());
    return createNetworkV2(0);
  }
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept {
    return buildEngineWithConfig(network, ownConfig);
  }
  size_t getMaxWorkspaceSize() const noexcept { return ownConfig.getMaxWorkspaceSize(); }
  void setMaxWorkspaceSize(size_t bytes) noexcept { ownConfig.setMaxWorkspaceSize(bytes); }
  void setFp16Mode(bool on) noexcept { setMode(BuilderFlag::kFP16, on); }
  void setInt8Mode(bool on) noexcept { setMode(BuilderFlag::kINT8, on); }
  void setStrictTypeConstraints(bool on) noexcept { setMode(BuilderFlag::kSTRICT_TYPES, on); }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { ownConfig.setInt8Calibrator(calibrator); }
  IBuilderConfig ownConfig;

 private:
  void setMode(BuilderFlag flag, bool on) noexcept {
    ownConfig.clearFlag(flag);
    if (on) ownConfig.setFlag(flag);
  }

  /// Zero until it is set. The builder's networks share it.
  std::shared_ptr<int32_t> mMaxBatch = std::make_shared<int32_t>(0);
  std::vector<std::shared_ptr<IOptimizationProfile>> mProfiles;
  IGpuAllocator* mAllocator = nullptr;
};

inline IBuilder* createInferBuilder(ILogger& logger) noexcept { return new IBuilder(logger); }

}  // namespace nvinfer1
