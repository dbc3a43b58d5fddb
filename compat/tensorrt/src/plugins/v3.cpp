#include <deque>

#include "plugins/plugin.h"
#include "support/bytes.h"

namespace camshaft::trt {
namespace {

size_t bytes_of(const PluginField& field) {
  constexpr size_t kBits[] = {16, 32, 64, 8, 16, 32, 8, 8 * sizeof(Dims), 8, 16, 64, 8, 4, 4};
  return field.data == nullptr || field.length < 0 ? 0 : (look_up(kBits, field.type) * field.length + 7) / 8;
}

void require_success(int32_t status, std::string_view call) {
  if (status != 0) fail("the plugin's {}() returned {}", call, status);
}

class PluginV3 final : public Plugin {
 public:
  explicit PluginV3(IPluginV3* owned, int32_t tactic = 0) : plugin_(owned), tactic_(tactic) {
    if (owned == nullptr) fail("the plugin's clone(), attachToContext() or createPlugin() gave null");
  }

  IPluginV3& get() const { return *plugin_; }

  PluginId id() const override {
    const auto& core = capability<IPluginV3OneCore>(PluginCapabilityType::kCORE);
    return {std::string(require_text(core.getPluginName(), "the plugin's name")),
            std::string(require_text(core.getPluginVersion(), "the plugin's version")),
            core.getPluginNamespace() != nullptr ? core.getPluginNamespace() : ""};
  }

  std::shared_ptr<Plugin> clone() const override { return std::make_shared<PluginV3>(plugin_->clone()); }
  const Composite* composite() const override { return dynamic_cast<const Composite*>(plugin_.get()); }
  int32_t output_count() const override { return composite() ? composite()->output_count() : build().getNbOutputs(); }

  std::vector<DataType> output_types(const std::vector<DataType>& inputs) const override {
    std::vector<DataType> types(output_count());
    require_success(
        build().getOutputDataTypes(types.data(), output_count(), inputs.data(), static_cast<int32_t>(inputs.size())),
        "getOutputDataTypes");
    return types;
  }

  std::vector<DimsExprs> output_shapes(const std::vector<DimsExprs>& inputs, const std::vector<DimsExprs>& values,
                                       IExprBuilder& builder) const override {
    std::vector<DimsExprs> shapes(output_count());
    require_success(
        build().getOutputShapes(inputs.data(), static_cast<int32_t>(inputs.size()), values.data(),
                                static_cast<int32_t>(values.size()), shapes.data(), output_count(), builder),
        "getOutputShapes");
    return shapes;
  }

  bool supports(int32_t position, const TensorDescs& t) const override {
    return build().supportsFormatCombination(position, t.all.data(), t.inputs, t.outputs());
  }

  void prepare(const TensorDescs& t, int32_t /*max_batch*/) override {
    auto* const aliasing = dynamic_cast<IPluginV3OneBuildV2*>(&build());
    for (int32_t i = 0; aliasing != nullptr && i < t.outputs(); ++i) {
      if (aliasing->getAliasedInput(i) != -1)
        fail("its output {} is to share an input's memory, which no plugin may", i);
    }
    require_success(build().configurePlugin(t.all.data(), t.inputs, t.all.data() + t.inputs, t.outputs()),
                    "configurePlugin");
    // Only the build may be asked, so it is asked for the largest shapes.
    workspace_ = build().getWorkspaceSize(t.all.data(), t.inputs, t.all.data() + t.inputs, t.outputs());
    std::vector<int32_t> tactics(std::max(build().getNbTactics(), 0));
    if (tactics.empty()) return;
    require_success(build().getValidTactics(tactics.data(), static_cast<int32_t>(tactics.size())), "getValidTactics");
    tactic_ = tactics[0];
  }

  std::string serialize() const override {
    ByteWriter out;
    write_items(out, tactic_, workspace_);
    const PluginFieldCollection* fields = runtime().getFieldsToSerialize();
    for (int32_t i = 0; fields != nullptr && i < fields->nbFields; ++i) {
      const PluginField& field = fields->fields[i];
      const std::string_view data(static_cast<const char*>(field.data), bytes_of(field));
      write_items(out, field.name != nullptr ? field.name : "", data, field.type, field.length);
    }
    return out.bytes();
  }

  static std::shared_ptr<Plugin> deserialize(IPluginCreatorV3One& creator, const std::string& layer, ByteReader in) {
    int32_t tactic = 0;
    size_t workspace = 0;
    read_items(in, tactic, workspace);
    std::deque<std::string> texts;
    std::vector<PluginField> fields;
    while (!in.done()) {
      PluginField& field = fields.emplace_back(texts.emplace_back(in.text()).c_str());
      field.data = texts.emplace_back(in.text()).data();
      read_items(in, field.type, field.length);
    }
    const PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
    auto plugin =
        std::make_shared<PluginV3>(creator.createPlugin(layer.c_str(), &collection, TensorRTPhase::kRUNTIME), tactic);
    plugin->workspace_ = workspace;
    plugin->field_texts_ = std::move(texts);
    return plugin;
  }

  std::shared_ptr<Plugin> attach() const override {
    return std::make_shared<PluginV3>(runtime().attachToContext(&ContextResources::current()), tactic_);
  }

  size_t workspace_bytes(const TensorDescs&, int32_t) const override { return workspace_; }

  void reshape(const TensorDescs& t) override {
    const std::vector<PluginTensorDesc> all = t.plain();
    require_success(runtime().setTactic(tactic_), "setTactic");
    require_success(runtime().onShapeChange(all.data(), t.inputs, all.data() + t.inputs, t.outputs()), "onShapeChange");
  }

  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, int32_t /*batch*/, void* const* in_data,
                  void* const* out_data, const PluginCall& call) override {
    return runtime().enqueue(in, out, in_data, out_data, call.workspace, static_cast<cudaStream_t>(call.stream));
  }

 private:
  template <class Interface>
  Interface& capability(PluginCapabilityType type) const {
    IPluginCapability* found = plugin_->getCapabilityInterface(type);
    if (found == nullptr) fail("the plugin lacks the {} capability", name_of_enum(type));
    return static_cast<Interface&>(*found);
  }
  IPluginV3OneBuild& build() const { return capability<IPluginV3OneBuild>(PluginCapabilityType::kBUILD); }
  IPluginV3OneRuntime& runtime() const { return capability<IPluginV3OneRuntime>(PluginCapabilityType::kRUNTIME); }

  /// The plugin may go on pointing into the fields that it was made from.
  std::deque<std::string> field_texts_;
  std::unique_ptr<IPluginV3> plugin_;
  int32_t tactic_;
  size_t workspace_ = 0;
};

}  // namespace

std::shared_ptr<Plugin> Plugin::clone_of(IPluginV3& original) { return std::make_shared<PluginV3>(original.clone()); }

std::shared_ptr<Plugin> deserialize_v3(IPluginCreatorV3One& creator, const std::string& layer, ByteReader in) {
  return PluginV3::deserialize(creator, layer, in);
}

}  // namespace camshaft::trt

nvinfer1::IPluginV3& nvinfer1::IPluginV3Layer::getPlugin() noexcept {
  return static_cast<camshaft::trt::PluginV3&>(*plugin).get();
}
