// The interfaces that plugins implement, and their registry. A status of 0 is success.
#pragma once

#include "camshaft_trt/callbacks.h"

namespace nvinfer1 {

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min, max, opt;
};

class PluginField {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  PluginField(char const* name = nullptr, void const* data = nullptr, PluginFieldType type = PluginFieldType::kUNKNOWN,
              int32_t length = 0) noexcept
      : name(name), data(data), type(type), length(length) {}

  char const* name;
  void const* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields;
  PluginField const* fields;
};

class IDimensionExpr {
 public:
  virtual ~IDimensionExpr() = default;
  virtual bool isConstant() const noexcept = 0;
  virtual int64_t getConstantValue() const noexcept = 0;
  virtual bool isSizeTensor() const noexcept = 0;
};

class IExprBuilder {
 public:
  virtual ~IExprBuilder() = default;
  virtual IDimensionExpr const* constant(int64_t value) noexcept = 0;
  virtual IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& a,
                                          IDimensionExpr const& b) noexcept = 0;
  /// A size that the plugin writes to its scalar output `index`. Outputs that have it get room for `upper`, and are
  /// written densely for the size itself.
  virtual IDimensionExpr const* declareSizeTensor(int32_t index, IDimensionExpr const& opt,
                                                  IDimensionExpr const& upper) noexcept = 0;
};

class DimsExprs {
 public:
  int32_t nbDims;
  IDimensionExpr const* d[Dims::MAX_DIMS];
};

class TENSORRTAPI IPluginV2 {
 public:
  virtual ~IPluginV2() = default;
  virtual int32_t getTensorRTVersion() const noexcept { return NV_TENSORRT_VERSION; }
  virtual char const* getPluginType() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept = 0;
  virtual void setPluginNamespace(char const* name) noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual Dims getOutputDimensions(int32_t index, Dims const* in, int32_t nbIn) noexcept = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const noexcept = 0;
  virtual void configureWithFormat(Dims const* in, int32_t nbIn, Dims const* out, int32_t nbOut, DataType type,
                                   PluginFormat format, int32_t maxBatch) noexcept = 0;
  virtual int32_t initialize() noexcept = 0;
  virtual void terminate() noexcept = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatch) const noexcept = 0;
  virtual int32_t enqueue(int32_t batch, void const* const* in, void* const* out, void* workspace,
                          cudaStream_t stream) noexcept = 0;
  virtual size_t getSerializationSize() const noexcept = 0;
  virtual void serialize(void* buffer) const noexcept = 0;
  virtual void destroy() noexcept = 0;
  virtual IPluginV2* clone() const noexcept = 0;
};

class TENSORRTAPI IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, DataType const* in, int32_t nbIn) const noexcept = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t, bool const*, int32_t) const noexcept { return false; }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const noexcept { return false; }
  virtual void configurePlugin(Dims const* in, int32_t nbIn, Dims const* out, int32_t nbOut, DataType const* inTypes,
                               DataType const* outTypes, bool const* inBroadcast, bool const* outBroadcast,
                               PluginFormat format, int32_t maxBatch) noexcept = 0;
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) noexcept {}
  virtual void detachFromContext() noexcept {}
  IPluginV2Ext* clone() const noexcept override = 0;

  void configureWithFormat(Dims const*, int32_t, Dims const*, int32_t, DataType, PluginFormat,
                           int32_t) noexcept override {}
};

/// What IOExt and DynamicExt share: their own calls take the place of these.
class TENSORRTAPI DescribedPluginV2 : public IPluginV2Ext {
 public:
  bool supportsFormat(DataType, PluginFormat) const noexcept override { return false; }
  void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) noexcept override {}
};

class TENSORRTAPI IPluginV2IOExt : public DescribedPluginV2 {
 public:
  using DescribedPluginV2::configurePlugin;
  virtual void configurePlugin(PluginTensorDesc const* in, int32_t nbIn, PluginTensorDesc const* out,
                               int32_t nbOut) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, PluginTensorDesc const* inOut, int32_t nbIn,
                                         int32_t nbOut) const noexcept = 0;
};

class TENSORRTAPI IPluginV2DynamicExt : public DescribedPluginV2 {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  using DescribedPluginV2::configurePlugin;
  IPluginV2DynamicExt* clone() const noexcept override = 0;
  virtual DimsExprs getOutputDimensions(int32_t index, DimsExprs const* in, int32_t nbIn,
                                        IExprBuilder& builder) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, PluginTensorDesc const* inOut, int32_t nbIn,
                                         int32_t nbOut) noexcept = 0;
  virtual void configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbIn, DynamicPluginTensorDesc const* out,
                               int32_t nbOut) noexcept = 0;
  virtual size_t getWorkspaceSize(PluginTensorDesc const* in, int32_t nbIn, PluginTensorDesc const* out,
                                  int32_t nbOut) const noexcept = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inDesc, PluginTensorDesc const* outDesc, void const* const* in,
                          void* const* out, void* workspace, cudaStream_t stream) noexcept = 0;

  Dims getOutputDimensions(int32_t, Dims const*, int32_t) noexcept override { return Dims{-1, {}}; }
  size_t getWorkspaceSize(int32_t) const noexcept override { return 0; }
  int32_t enqueue(int32_t, void const* const*, void* const*, void*, cudaStream_t) noexcept override { return 1; }
};

/// Camshaft's own: lets an `IPluginV2DynamicExt` see shape inputs, as Python's plugins of the third generation need.
class TENSORRTAPI ITakesShapeInputs {
 public:
  virtual ~ITakesShapeInputs() = default;
  virtual DimsExprs getOutputShape(int32_t index, DimsExprs const* in, int32_t nbIn, DimsExprs const* shapeIn,
                                   int32_t nbShapeIn, IExprBuilder& builder) noexcept = 0;
};

class TENSORRTAPI IPluginCapability : public IVersionedInterface {};

class TENSORRTAPI IPluginV3 : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("PLUGIN")
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept = 0;
  virtual IPluginV3* clone() noexcept = 0;
};

class TENSORRTAPI IPluginV3OneCore : public IPluginCapability {
 public:
  CAMSHAFT_TRT_INTERFACE("PLUGIN_V3ONE_CORE")
  virtual char const* getPluginName() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept = 0;
};

class TENSORRTAPI IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  CAMSHAFT_TRT_INTERFACE("PLUGIN_V3ONE_BUILD")
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual int32_t getOutputDataTypes(DataType* out, int32_t nbOut, DataType const* in, int32_t nbIn) const noexcept = 0;
  virtual int32_t getOutputShapes(DimsExprs const* in, int32_t nbIn, DimsExprs const* shapeIn, int32_t nbShapeIn,
                                  DimsExprs* out, int32_t nbOut, IExprBuilder& builder) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* inOut, int32_t nbIn,
                                         int32_t nbOut) noexcept = 0;
  virtual int32_t configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbIn, DynamicPluginTensorDesc const* out,
                                  int32_t nbOut) noexcept = 0;
  virtual size_t getWorkspaceSize(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                                  int32_t) const noexcept {
    return 0;
  }
  virtual int32_t getNbTactics() noexcept { return 0; }
  virtual int32_t getValidTactics(int32_t*, int32_t) noexcept { return 0; }
  virtual char const* getTimingCacheID() noexcept { return nullptr; }
  virtual int32_t getFormatCombinationLimit() noexcept { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual char const* getMetadataString() noexcept { return nullptr; }
};

class TENSORRTAPI IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  /// The build refuses any answer but -1.
  virtual int32_t getAliasedInput(int32_t) noexcept { return -1; }
};

class IPluginResourceContext {
 public:
  virtual ~IPluginResourceContext() = default;
  virtual IGpuAllocator* getGpuAllocator() const noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

/// Something that plugins share through the registry.
class TENSORRTAPI IPluginResource : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IPluginResource")
  /// Called on the registry's clone, when its last user lets it go.
  virtual int32_t release() noexcept = 0;
  virtual IPluginResource* clone() noexcept = 0;
};

class TENSORRTAPI IPluginV3OneRuntime : public IPluginCapability {
 public:
  CAMSHAFT_TRT_INTERFACE("PLUGIN_V3ONE_RUNTIME")
  virtual int32_t setTactic(int32_t) noexcept { return 0; }
  virtual int32_t onShapeChange(PluginTensorDesc const* in, int32_t nbIn, PluginTensorDesc const* out,
                                int32_t nbOut) noexcept = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inDesc, PluginTensorDesc const* outDesc, void const* const* in,
                          void* const* out, void* workspace, cudaStream_t stream) noexcept = 0;
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) noexcept = 0;
  virtual PluginFieldCollection const* getFieldsToSerialize() noexcept = 0;
};

class TENSORRTAPI IPluginCreatorInterface : public IVersionedInterface {
 public:
  virtual char const* getPluginName() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept = 0;
  virtual PluginFieldCollection const* getFieldNames() noexcept = 0;
};

class TENSORRTAPI IPluginCreator : public IPluginCreatorInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("PLUGIN CREATOR_V1")
  virtual int32_t getTensorRTVersion() const noexcept { return NV_TENSORRT_VERSION; }
  virtual IPluginV2* createPlugin(char const* name, PluginFieldCollection const* fields) noexcept = 0;
  virtual IPluginV2* deserializePlugin(char const* name, void const* data, size_t length) noexcept = 0;
  virtual void setPluginNamespace(char const* name) noexcept = 0;
};

class TENSORRTAPI IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("PLUGIN CREATOR_V3ONE")
  virtual IPluginV3* createPlugin(char const* name, PluginFieldCollection const* fields,
                                  TensorRTPhase phase) noexcept = 0;
};

/// One for the process. It is thread-safe, and works during static initialisation.
class TENSORRTAPI IPluginRegistry : public camshaft::trt::Reporter {
 public:
  using PluginLibraryHandle = void*;
  using Reporter::Reporter;

  /// False if the name, version and namespace are taken.
  bool registerCreator(IPluginCreatorInterface& creator, char const* space) noexcept;
  bool deregisterCreator(IPluginCreatorInterface const& creator) noexcept;
  IPluginCreatorInterface* getCreator(char const* name, char const* version, char const* space = "") noexcept;
  IPluginCreator* getPluginCreator(char const* name, char const* version, char const* space = "") noexcept;
  /// Each list is valid until this thread asks for it again.
  IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept;
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept;
  /// Loads a library for good, and registers what its `getCreators` or `getPluginCreators` lists, if it has one.
  PluginLibraryHandle loadLibrary(char const* path) noexcept;
  /// Deregisters the creators that loading it registered.
  void deregisterLibrary(PluginLibraryHandle library) noexcept;

  /// The first call for a key keeps a clone of `resource`. Every call returns that, until each has been released.
  IPluginResource* acquirePluginResource(char const* key, IPluginResource* resource) noexcept;
  int32_t releasePluginResource(char const* key) noexcept;

  // The one registry has no parent.
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) noexcept { return getAllCreators(count); }
  bool isParentSearchEnabled() const noexcept { return getParentSearchEnabled(); }
  CAMSHAFT_TRT_IGNORED(bool, ParentSearchEnabled, parent_search_enabled, true)
};

/// What a library's `setLoggerFinder` is given when it is loaded.
class ILoggerFinder {
 public:
  virtual ~ILoggerFinder() = default;
  virtual ILogger* findLogger() = 0;
};

}  // namespace nvinfer1

extern "C" {
TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;
/// One that prints warnings and errors on standard error.
TENSORRTAPI nvinfer1::ILogger* getLogger() noexcept;
TENSORRTAPI bool initLibNvInferPlugins(void* logger, char const* space) noexcept;
}

namespace nvinfer1 {

inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability) noexcept { return getPluginRegistry(); }

namespace safe {
class IPluginRegistry;
}
inline safe::IPluginRegistry* getBuilderSafePluginRegistry(EngineCapability) noexcept {
  getPluginRegistry()->refuse("getBuilderSafePluginRegistry");
  return nullptr;
}

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { getPluginRegistry()->registerCreator(mCreator, ""); }
  ~PluginRegistrar() { getPluginRegistry()->deregisterCreator(mCreator); }

 private:
  Creator mCreator{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator {}
