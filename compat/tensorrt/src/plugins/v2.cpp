#include <algorithm>

#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

template <class Item>
std::vector<Item> each(const TensorDescs& tensors, Item PluginTensorDesc::*member) {
  std::vector<Item> items;
  for (const DynamicPluginTensorDesc& tensor : tensors.all) items.push_back(tensor.desc.*member);
  return items;
}

bool is_real(DataType type) { return type == DataType::kFLOAT || type == DataType::kHALF || type == DataType::kINT8; }

class PluginV2 final : public Plugin {
 public:
  explicit PluginV2(IPluginV2* owned)
      : plugin_(owned),
        ext_(dynamic_cast<IPluginV2Ext*>(owned)),
        io_(dynamic_cast<IPluginV2IOExt*>(owned)),
        dynamic_(dynamic_cast<IPluginV2DynamicExt*>(owned)) {
    if (owned == nullptr) fail("the plugin's clone() or deserializePlugin() gave null");
  }
  PluginV2(const PluginV2&) = delete;
  PluginV2& operator=(const PluginV2&) = delete;

  /// For a plugin that still points into what it was deserialized from.
  void keep(std::vector<char> serialized) { serialized_ = std::move(serialized); }

  ~PluginV2() override {
    if (attached_) ext_->detachFromContext();
    if (initialized_) plugin_->terminate();
    plugin_->destroy();
  }

  IPluginV2& get() const { return *plugin_; }

  void initialize() {
    if (const int32_t status = plugin_->initialize()) fail("the plugin's initialize() returned {}", status);
    initialized_ = true;
  }

  PluginId id() const override {
    const char* space = plugin_->getPluginNamespace();
    return {std::string(require_text(plugin_->getPluginType(), "the plugin's type")),
            std::string(require_text(plugin_->getPluginVersion(), "the plugin's version")),
            space != nullptr ? space : ""};
  }

  std::shared_ptr<Plugin> clone() const override { return std::make_shared<PluginV2>(plugin_->clone()); }
  const Composite* composite() const override { return dynamic_cast<const Composite*>(plugin_); }
  bool is_static() const override { return dynamic_ == nullptr; }
  int32_t output_count() const override { return plugin_->getNbOutputs(); }

  std::vector<DataType> output_types(const std::vector<DataType>& inputs) const override {
    std::vector<DataType> types(output_count(), inputs.empty() ? DataType::kFLOAT : inputs[0]);
    for (int32_t i = 0; ext_ != nullptr && i < output_count(); ++i) {
      types[i] = ext_->getOutputDataType(i, inputs.data(), static_cast<int32_t>(inputs.size()));
    }
    return types;
  }

  std::vector<DimsExprs> output_shapes(const std::vector<DimsExprs>& inputs, const std::vector<DimsExprs>& values,
                                       IExprBuilder& builder) const override {
    auto* const shaped = dynamic_cast<ITakesShapeInputs*>(plugin_);
    if (shaped == nullptr && !values.empty()) fail("it has shape inputs, which need an IPluginV3");
    const auto count = static_cast<int32_t>(inputs.size()), value_count = static_cast<int32_t>(values.size());
    std::vector<DimsExprs> shapes;
    for (int32_t i = 0; i < output_count(); ++i) {
      shapes.push_back(shaped != nullptr
                           ? shaped->getOutputShape(i, inputs.data(), count, values.data(), value_count, builder)
                       : dynamic_ != nullptr ? dynamic_->getOutputDimensions(i, inputs.data(), count, builder)
                                             : static_shape(i, inputs, builder));
    }
    return shapes;
  }

  bool supports(int32_t position, const TensorDescs& tensors) const override {
    const std::vector<PluginTensorDesc> all = tensors.plain();
    if (dynamic_ != nullptr)
      return dynamic_->supportsFormatCombination(position, all.data(), tensors.inputs, tensors.outputs());
    if (io_ != nullptr) return io_->supportsFormatCombination(position, all.data(), tensors.inputs, tensors.outputs());
    // The oldest plugins have one type and format for all their real-valued tensors.
    const PluginTensorDesc& tensor = all[position];
    if (!is_real(tensor.type)) return tensor.format == TensorFormat::kLINEAR;
    const PluginTensorDesc& first =
        *std::find_if(all.begin(), all.end(), [](const auto& t) { return is_real(t.type); });
    return tensor.type == first.type && tensor.format == first.format &&
           plugin_->supportsFormat(first.type, first.format);
  }

  void prepare(const TensorDescs& tensors, int32_t max_batch) override {
    if (dynamic_ != nullptr) {
      reshape(tensors);
    } else {
      configure_static(tensors, max_batch);
    }
    initialize();
  }

  std::string serialize() const override {
    const size_t size = plugin_->getSerializationSize();
    if (size == SIZE_MAX) fail("the plugin cannot be serialized");
    std::string bytes(size, '\0');
    plugin_->serialize(bytes.data());
    return bytes;
  }

  std::shared_ptr<Plugin> attach() const override {
    // IPluginV2 has no notion of a context, so all of them use the engine's instance.
    if (ext_ == nullptr) return nullptr;
    auto own = std::make_shared<PluginV2>(plugin_->clone());
    own->attached_ = own->ext_ != nullptr;
    if (own->attached_) own->ext_->attachToContext(nullptr, nullptr, ContextResources::current().getGpuAllocator());
    return own;
  }

  size_t workspace_bytes(const TensorDescs& tensors, int32_t max_batch) const override {
    if (dynamic_ == nullptr) return plugin_->getWorkspaceSize(max_batch);
    const std::vector<PluginTensorDesc> all = tensors.plain();
    return dynamic_->getWorkspaceSize(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs());
  }

  void reshape(const TensorDescs& t) override {
    if (dynamic_ != nullptr) dynamic_->configurePlugin(t.all.data(), t.inputs, t.all.data() + t.inputs, t.outputs());
  }

  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, int32_t batch, void* const* in_data,
                  void* const* out_data, const PluginCall& call) override {
    auto* const stream = static_cast<cudaStream_t>(call.stream);
    return dynamic_ != nullptr ? dynamic_->enqueue(in, out, in_data, out_data, call.workspace, stream)
                               : plugin_->enqueue(batch, in_data, out_data, call.workspace, stream);
  }

 private:
  DimsExprs static_shape(int32_t output, const std::vector<DimsExprs>& inputs, IExprBuilder& builder) const {
    std::vector<Dims> given;
    for (const DimsExprs& input : inputs) {
      Dims& dims = given.emplace_back(Dims{input.nbDims, {}});
      for (int32_t i = 0; i < input.nbDims; ++i) {
        if (!input.d[i]->isConstant())
          fail("its input has a dynamic size, which needs an IPluginV2DynamicExt or IPluginV3");
        dims.d[i] = input.d[i]->getConstantValue();
      }
    }
    DimsExprs shape{};
    for (const int64_t size :
         to_ints(plugin_->getOutputDimensions(output, given.data(), static_cast<int32_t>(given.size())))) {
      shape.d[shape.nbDims++] = builder.constant(size);
    }
    return shape;
  }

  void configure_static(const TensorDescs& tensors, int32_t max_batch) {
    const int32_t in = tensors.inputs, out = tensors.outputs();
    const std::vector<PluginTensorDesc> all = tensors.plain();
    if (io_ != nullptr) return io_->configurePlugin(all.data(), in, all.data() + in, out);
    const std::vector<Dims> dims = each(tensors, &PluginTensorDesc::dims);
    const std::vector<DataType> types = each(tensors, &PluginTensorDesc::type);
    const auto real = std::find_if(all.begin(), all.end() - 1, [](const auto& t) { return is_real(t.type); });
    if (ext_ == nullptr) {
      return plugin_->configureWithFormat(dims.data(), in, dims.data() + in, out, real->type, real->format, max_batch);
    }
    const auto shared = std::make_unique<bool[]>(all.size());
    ext_->configurePlugin(dims.data(), in, dims.data() + in, out, types.data(), types.data() + in, shared.get(),
                          shared.get(), real->format, max_batch);
  }

  IPluginV2* plugin_;
  IPluginV2Ext* ext_;
  IPluginV2IOExt* io_;
  IPluginV2DynamicExt* dynamic_;
  bool initialized_ = false, attached_ = false;
  std::vector<char> serialized_;
};

}  // namespace

std::shared_ptr<Plugin> Plugin::clone_of(IPluginV2& original) { return std::make_shared<PluginV2>(original.clone()); }

std::shared_ptr<Plugin> deserialize_v2(IPluginCreator& creator, const std::string& layer, ByteReader in) {
  // Plugins read numbers from these bytes in place, so they get an aligned copy.
  const std::string_view stored = in.rest();
  std::vector<char> bytes(stored.begin(), stored.end());
  auto plugin = std::make_shared<PluginV2>(creator.deserializePlugin(layer.c_str(), bytes.data(), bytes.size()));
  plugin->keep(std::move(bytes));
  plugin->get().setPluginNamespace(creator.getPluginNamespace() != nullptr ? creator.getPluginNamespace() : "");
  plugin->initialize();
  return plugin;
}

}  // namespace camshaft::trt

nvinfer1::IPluginV2& nvinfer1::IPluginV2Layer::getPlugin() noexcept {
  return static_cast<camshaft::trt::PluginV2&>(*plugin).get();
}
