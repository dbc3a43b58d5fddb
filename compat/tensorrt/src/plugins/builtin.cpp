// The creators of TensorRT's stock plugins. What they make only carries its fields to the network, where it becomes the
// core's operator of the same name.
#include <algorithm>

#include "lowering/formats.h"
#include "lowering/lowering.h"
#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

struct Recipe {
  const char* name;
  /// Under which it is an IPluginV2, and under which, if any, an IPluginV3.
  std::array<const char*, 2> versions;
  int32_t outputs;
  std::vector<std::string> required;
  std::vector<PluginField> fields;
};

const std::vector<Recipe>& recipes() {
  const auto real = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kFLOAT32, 1); };
  const auto whole = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kINT32, 1); };
  const auto pair = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kINT32, 2); };
  const char* const skip = "CustomSkipLayerNormPluginDynamic";
  const char* const attention = "CustomQKVToContextPluginDynamic";
  const char* const embedding = "CustomEmbLayerNormPluginDynamic";
  // clang-format off
  const std::vector<PluginField> tables = {
      real("bert_embeddings_layernorm_beta"), real("bert_embeddings_layernorm_gamma"),
      real("bert_embeddings_word_embeddings"), real("bert_embeddings_token_type_embeddings"),
      real("bert_embeddings_position_embeddings"), whole("output_fp16"), whole("full_mask"), whole("mha_type_id")};
  const std::vector<std::string> batched_needs = {"topK", "keepTopK", "scoreThreshold", "iouThreshold"};
  const std::vector<PluginField> batched = {
      whole("shareLocation"), whole("backgroundLabelId"), whole("numClasses"), whole("topK"), whole("keepTopK"),
      real("scoreThreshold"), real("iouThreshold"), whole("isNormalized"), whole("clipBoxes"), whole("scoreBits"),
      whole("caffeSemantics")};
  const std::vector<std::string> ssd_needs = {"numClasses", "topK", "keepTopK", "confidenceThreshold", "nmsThreshold"};
  const std::vector<PluginField> ssd = {
      whole("shareLocation"), whole("varianceEncodedInTarget"), whole("backgroundLabelId"), whole("numClasses"),
      whole("topK"), whole("keepTopK"), real("confidenceThreshold"), real("nmsThreshold"),
      {"inputOrder", nullptr, PluginFieldType::kINT32, 3}, whole("confSigmoid"), whole("isNormalized"),
      whole("codeType"), whole("scoreBits"), whole("isBatchAgnostic")};
  const std::vector<PluginField> instance = {real("epsilon"), real("scales"), real("bias"), whole("relu"), real("alpha")};
  static const std::vector<Recipe> all = {
      {skip, {"1", "5"}, 1, {"ld", "type_id", "beta", "gamma"},
       {whole("ld"), whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {skip, {"2", "6"}, 1, {"type_id", "beta", "gamma"}, {whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {skip, {"3", "7"}, 1, {"beta", "gamma"}, {real("beta"), real("gamma")}},
      {skip, {"4", "8"}, 2, {"beta", "gamma"}, {real("beta"), real("gamma")}},
      {embedding, {"1", "6"}, 2, {}, tables},
      {embedding, {"2", "4"}, 2, {}, tables},
      {embedding, {"3", "5"}, 2, {}, tables},
      {attention, {"1", "4"}, 1, {"hidden_size", "num_heads"},
       {whole("type_id"), whole("hidden_size"), whole("num_heads"), whole("has_mask"), real("dq_probs")}},
      {attention, {"2", "5"}, 1, {"hidden_size", "num_heads"},
       {whole("type_id"), whole("hidden_size"), whole("num_heads"), whole("has_mask"), real("dq_probs"),
        whole("var_seqlen"), whole("use_int8_scale_max")}},
      {attention, {"3", "6"}, 1, {"hidden_size", "num_heads"},
       {whole("hidden_size"), whole("num_heads"), real("dq_probs"), whole("use_int8_scale_max")}},
      {"CustomGeluPluginDynamic", {"1"}, 1, {}, {whole("type_id"), real("bias")}},
      {"CustomFCPluginDynamic", {"1"}, 1, {"out_dims", "W"}, {whole("out_dims"), whole("type_id"), real("W")}},
      {"EfficientNMS_TRT", {"1"}, 4, {},
       {real("score_threshold"), real("iou_threshold"), whole("max_output_boxes"), whole("background_class"),
        whole("score_activation"), whole("class_agnostic"), whole("box_coding")}},
      {"EfficientNMS_ONNX_TRT", {"1"}, 1, {},
       {real("score_threshold"), real("iou_threshold"), whole("max_output_boxes_per_class"), whole("center_point_box")}},
      {"BatchedNMS_TRT", {"1"}, 4, batched_needs, batched},
      {"BatchedNMSDynamic_TRT", {"1"}, 4, batched_needs, batched},
      {"NMS_TRT", {"1"}, 2, ssd_needs, ssd},
      {"NMSDynamic_TRT", {"1"}, 2, ssd_needs, ssd},
      {"MultiscaleDeformableAttnPlugin_TRT", {"1", "2"}, 1, {}, {}},
      {"ModulatedDeformConv2d", {"1", "2"}, 1, {},
       {pair("stride"), pair("padding"), pair("dilation"), whole("group"), whole("deformable_group")}},
      {"ROIAlign_TRT", {"1", "2"}, 1, {},
       {whole("coordinate_transformation_mode"), whole("mode"), whole("output_height"), whole("output_width"),
        whole("sampling_ratio"), real("spatial_scale")}},
      {"InstanceNormalization_TRT", {"1", "3"}, 1, {"scales", "bias"}, instance},
      {"InstanceNormalization_TRT", {"2"}, 1, {"scales", "bias"}, instance},
      {"GroupNormalizationPlugin", {"1"}, 1, {"num_groups"}, {real("eps"), whole("num_groups")}}};
  // clang-format on
  return all;
}

template <class Stored, class Wanted>
std::vector<Wanted> elements_of(const PluginField& field) {
  const auto* first = static_cast<const Stored*>(field.data);
  return {first, first + field.length};
}

/// A copy of a field's data. Weights stay tensors.
Attribute attribute_of(const PluginField& field) {
  using enum PluginFieldType;
  if (field.type == kINT32) return elements_of<int32_t, int64_t>(field);
  if (field.type == kINT64) return elements_of<int64_t, int64_t>(field);
  if (field.type == kFLOAT32 && field.length == 1) return elements_of<float, double>(field);
  if (field.type != kFLOAT32 && field.type != kFLOAT16)
    fail("the field \"{}\" must be FLOAT32, FLOAT16, INT32 or INT64", field.name);
  const DType dtype = field.type == kFLOAT32 ? DType::f32 : DType::f16;
  return Tensor::copy_of({dtype, {field.length}, const_cast<void*>(field.data)});
}

/// An INT8 input stands for its steps times the scale of its dynamic range.
Value real_input(const LayerContext& s, size_t input) {
  if (s.dtype(s[input]) != DType::i8) return s[input];
  const float scale = scale_of(*s.layer.getInput(static_cast<int32_t>(input)));
  if (scale == 0) fail("its input {} is not floating-point, so it needs a dynamic range", input);
  return restore(s, s[input], {DType::i8, TensorFormat::kLINEAR, scale}, {}, DType::f32);
}

class Carrier : public Composite {
 public:
  /// Throws if a field is missing. As in TensorRT, one that the creator does not list is passed over.
  Carrier(const Recipe& recipe, const PluginFieldCollection* given) : recipe_(recipe) {
    const PluginFieldCollection fields = given != nullptr ? *given : PluginFieldCollection{};
    for (const PluginField& field : std::span(fields.fields, fields.nbFields)) {
      if (field.name == nullptr || field.data == nullptr || field.length <= 0) continue;
      const auto is_this = [&](const PluginField& listed) { return std::string_view(listed.name) == field.name; };
      if (std::any_of(recipe.fields.begin(), recipe.fields.end(), is_this))
        attributes_[field.name] = attribute_of(field);
    }
    for (const std::string& name : recipe.required) {
      if (!attributes_.contains(name)) fail("the field \"{}\" is missing", name);
    }
    attributes_["plugin_version"] = std::string(recipe.versions[0]);
  }

  int32_t output_count() const override { return recipe_.outputs; }
  Values lower(const LayerContext& s) const override {
    // They alone were made for an implicit batch. A preview has no batch axis, so there they are lent one.
    const std::string_view name = recipe_.name;
    const bool takes_implicit_batch = name == "BatchedNMS_TRT" || name == "NMS_TRT";
    if (!takes_implicit_batch) s.require_explicit_batch();
    const bool lacks_batch =
        takes_implicit_batch && s.batch_axes == 0 && s.lowering.network.hasImplicitBatchDimension();
    const Ints lent = lacks_batch ? Ints{0} : Ints{};
    Operands inputs;
    for (size_t i = 0; s.has(i); ++i)
      inputs.emplace_back(s.unsqueeze(s.lowering.for_each_item(s, real_input(s, i)), lent));
    Values results = s.ops(recipe_.name, inputs, attributes_, recipe_.outputs);
    for (Value& result : results) result = s.squeeze(result, lent);
    return results;
  }

 protected:
  const Recipe& recipe_;

 private:
  Attributes attributes_;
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
