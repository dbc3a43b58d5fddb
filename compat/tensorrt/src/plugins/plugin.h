// One interface over the five generations of TensorRT's plugins.
#pragma once

#include "camshaft/plugin.h"
#include "lowering/lowering.h"

namespace camshaft::trt {

/// A layer's inputs, then its outputs, without any implicit batch.
struct TensorDescs {
  std::vector<DynamicPluginTensorDesc> all;
  int32_t inputs = 0;

  int32_t outputs() const { return static_cast<int32_t>(all.size()) - inputs; }
  std::vector<PluginTensorDesc> plain() const;
};

struct PluginId {
  std::string name, version, space;

  /// "\"Name\" of version \"1\" in namespace \"\"".
  std::string str() const;
};

/// Throws an error that names what is missing.
IPluginCreatorInterface& creator_for(const PluginId& id);

/// What a context offers its plugins as they attach to it.
class ContextResources final : public IPluginResourceContext {
 public:
  ContextResources() = default;
  explicit ContextResources(const ICudaEngine& engine)
      : allocator_(engine.allocator()), recorder_(engine.getErrorRecorder()) {}

  /// The core attaches plugins as it makes a context. Meanwhile these are this thread's `current` ones.
  Context make_context(const Engine& engine);
  static ContextResources& current();

  IGpuAllocator* getGpuAllocator() const noexcept override;
  IErrorRecorder* getErrorRecorder() const noexcept override { return recorder_; }

 private:
  IGpuAllocator* allocator_ = nullptr;
  IErrorRecorder* recorder_ = nullptr;
};

/// A plugin that is written as layers, and so needs no kernel.
class Composite {
 public:
  virtual ~Composite() = default;
  virtual int32_t output_count() const = 0;
  virtual Values lower(const LayerContext& s) const = 0;
};

/// Owns one instance of a caller's plugin. Failures throw.
class Plugin {
 public:
  static std::shared_ptr<Plugin> clone_of(IPluginV2& original);
  static std::shared_ptr<Plugin> clone_of(IPluginV3& original);
  /// Undoes `serialize`, and initialises the result.
  static std::shared_ptr<Plugin> deserialize(const PluginId& id, const std::string& layer, ByteReader in);

  virtual ~Plugin() = default;
  virtual PluginId id() const = 0;
  virtual std::shared_ptr<Plugin> clone() const = 0;
  virtual const Composite* composite() const { return nullptr; }
  /// Whether it takes static shapes and a batch size, rather than formulas.
  virtual bool is_static() const { return false; }

  virtual int32_t output_count() const = 0;
  virtual std::vector<DataType> output_types(const std::vector<DataType>& inputs) const = 0;
  /// `values` are the elements of the shape inputs.
  virtual std::vector<DimsExprs> output_shapes(const std::vector<DimsExprs>& inputs,
                                               const std::vector<DimsExprs>& values, IExprBuilder& builder) const = 0;
  /// Whether tensor `position` may be as it is described, given those before it.
  virtual bool supports(int32_t position, const TensorDescs& tensors) const = 0;
  /// Configures and initialises it for a build.
  virtual void prepare(const TensorDescs& tensors, int32_t max_batch) = 0;
  virtual std::string serialize() const = 0;

  /// The instance for one context.
  virtual std::shared_ptr<Plugin> attach() const = 0;
  virtual size_t workspace_bytes(const TensorDescs& tensors, int32_t max_batch) const = 0;
  /// Comes before the first run, and any run whose shapes differ from the last's.
  virtual void reshape(const TensorDescs& tensors) = 0;
  /// Its status.
  virtual int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, int32_t batch, void* const* in_data,
                          void* const* out_data, const PluginCall& call) = 0;
};

std::shared_ptr<Plugin> deserialize_v2(IPluginCreator& creator, const std::string& layer, ByteReader in);
std::shared_ptr<Plugin> deserialize_v3(IPluginCreatorV3One& creator, const std::string& layer, ByteReader in);

/// Lets the core make kernels for the facade's plugins. It may be called again.
void register_plugin_kernels();

/// What a kernel needs besides the plugin's own bytes.
struct PluginSetup {
  PluginId id;
  std::string layer;
  /// Zero unless the batch is implicit.
  int32_t max_batch = 0;
  TensorDescs tensors;
};

/// Adds the layer for a prepared plugin. While the result of `lowering` is built, no creator is needed for it.
Values add_plugin_kernel(Lowering& lowering, const PluginSetup& setup, const std::shared_ptr<Plugin>& plugin,
                         const Values& inputs, const std::vector<PluginOutput>& outputs);

void register_builtin_plugins(const std::string& space);

}  // namespace camshaft::trt
