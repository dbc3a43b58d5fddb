// The creators of the built-in plugins. What they make only carries a recipe and its settings to the network.
#include "plugins/composites.h"
#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

struct Recipe {
  const char* name;
  /// Under which it is an IPluginV2, and under which, if any, an IPluginV3.
  std::array<const char*, 2> versions;
  int32_t outputs;
  Values (*lower)(const LayerContext&, const Settings&);
  std::vector<std::string> required;
  std::vector<PluginField> fields;
};

const std::vector<Recipe>& recipes() {
  const auto real = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kFLOAT32, 1); };
  const auto whole = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kINT32, 1); };
  const char* const skip = "CustomSkipLayerNormPluginDynamic";
  // clang-format off
  static const std::vector<Recipe> all = {
      {skip, {"1", "5"}, 1, skip_layer_norm, {"ld", "type_id", "beta", "gamma"},
       {whole("ld"), whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {skip, {"2", "6"}, 1, skip_layer_norm, {"type_id", "beta", "gamma"},
       {whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {skip, {"3", "7"}, 1, interleaved_skip_layer_norm, {"beta", "gamma"}, {real("beta"), real("gamma")}},
      {skip, {"4", "8"}, 2, interleaved_skip_layer_norm, {"beta", "gamma"}, {real("beta"), real("gamma")}},
      {"EfficientNMS_TRT", {"1"}, 4, efficient_nms, {},
       {real("score_threshold"), real("iou_threshold"), whole("max_output_boxes"), whole("background_class"),
        whole("score_activation"), whole("class_agnostic"), whole("box_coding")}}};
  // clang-format on
  return all;
}

class Carrier : public Composite {
 public:
  /// Throws if a field is missing.
  Carrier(const Recipe& recipe, const PluginFieldCollection* fields)
      : recipe_(recipe), settings_(fields != nullptr ? *fields : PluginFieldCollection{}) {
    for (const std::string& name : recipe.required) {
      if (!settings_.has(name)) fail("the field \"{}\" is missing", name);
    }
  }

  int32_t output_count() const override { return recipe_.outputs; }
  Values lower(const LayerContext& s) const override {
    s.require_explicit_batch();
    return recipe_.lower(s, settings_);
  }

 protected:
  const Recipe& recipe_;

 private:
  Settings settings_;
};

/// It never reaches a plan, so it refuses to be run or stored.
class BuiltInV2 final : public IPluginV2, public Carrier {
 public:
  using Carrier::Carrier;

  const char* getPluginType() const noexcept override { return recipe_.name; }
  const char* getPluginVersion() const noexcept override { return recipe_.versions[0]; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  int32_t getNbOutputs() const noexcept override { return output_count(); }
  IPluginV2* clone() const noexcept override { return new BuiltInV2(*this); }
  void destroy() noexcept override { delete this; }

  Dims getOutputDimensions(int32_t, const Dims*, int32_t) noexcept override { return kInvalidDims; }
  bool supportsFormat(DataType, PluginFormat) const noexcept override { return false; }
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat,
                           int32_t) noexcept override {}
  int32_t initialize() noexcept override { return 1; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int32_t) const noexcept override { return 0; }
  int32_t enqueue(int32_t, const void* const*, void* const*, void*, cudaStream_t) noexcept override { return 1; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}

 private:
  std::string space_;
};

class BuiltInV3 final : public IPluginV3, public IPluginV3OneCore, public Carrier {
 public:
  using Carrier::Carrier;

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    return type == PluginCapabilityType::kCORE ? this : nullptr;
  }
  IPluginV3* clone() noexcept override { return new BuiltInV3(*this); }
  const char* getPluginName() const noexcept override { return recipe_.name; }
  const char* getPluginVersion() const noexcept override { return recipe_.versions[1]; }
  const char* getPluginNamespace() const noexcept override { return ""; }
};

template <class Interface, class Made, size_t kGeneration>
class Creator : public Interface {
 public:
  Creator(const Recipe& recipe, std::string space)
      : space_(std::move(space)),
        recipe_(recipe),
        fields_{static_cast<int32_t>(recipe.fields.size()), recipe.fields.data()} {}

  const char* getPluginName() const noexcept override { return recipe_.name; }
  const char* getPluginVersion() const noexcept override { return recipe_.versions[kGeneration]; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }

 protected:
  Made* make(const PluginFieldCollection* fields) const {
    return guarded<Made*>(Reporter(*::getLogger()), recipe_.name, nullptr, [&] { return new Made(recipe_, fields); });
  }

  std::string space_;

 private:
  const Recipe& recipe_;
  PluginFieldCollection fields_;
};

struct CreatorV2 final : Creator<IPluginCreator, BuiltInV2, 0> {
  using Creator::Creator;
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept override { return nullptr; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) noexcept override { return make(fields); }
};

struct CreatorV3 final : Creator<IPluginCreatorV3One, BuiltInV3, 1> {
  using Creator::Creator;
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase) noexcept override {
    return make(fields);
  }
};

}  // namespace

void register_builtin_plugins(const std::string& space) {
  static std::vector<std::unique_ptr<IPluginCreatorInterface>> creators;
  const auto add = [&](std::unique_ptr<IPluginCreatorInterface> creator) {
    if (getPluginRegistry()->registerCreator(*creator, space.c_str())) creators.push_back(std::move(creator));
  };
  for (const Recipe& recipe : recipes()) {
    add(std::make_unique<CreatorV2>(recipe, space));
    if (recipe.versions[1] != nullptr) add(std::make_unique<CreatorV3>(recipe, space));
  }
}

}  // namespace camshaft::trt
