// TensorRT's own plugins that models commonly name. They are written as layers, which fuse and run on any device.
#include <algorithm>

#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

/// The fields that a plugin was made with, copied.
class Settings {
 public:
  explicit Settings(const PluginFieldCollection& given) {
    for (const PluginField& field : std::span(given.fields, given.nbFields)) {
      if (field.name == nullptr || field.data == nullptr || field.length <= 0) continue;
      const DType dtype = field.type == PluginFieldType::kFLOAT16   ? DType::f16
                          : field.type == PluginFieldType::kFLOAT32 ? DType::f32
                          : field.type == PluginFieldType::kINT64   ? DType::i64
                          : field.type == PluginFieldType::kINT32   ? DType::i32
                                                                    : DType::u8;
      values_[field.name] = Tensor::copy_of({dtype, {field.length}, const_cast<void*>(field.data)});
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }
  Value vector(const Ops& ops, const std::string& name) const {
    const Tensor& tensor = values_.at(name);
    if (!is_float(tensor.dtype())) fail("its field \"{}\" must be FLOAT32 or FLOAT16", name);
    return ops.cast(ops.graph.constant(tensor.view()), DType::f32);
  }
  double number(const std::string& name, double otherwise) const {
    if (!has(name)) return otherwise;
    const Tensor& tensor = values_.at(name);
    if (tensor.dtype() == DType::f32) return tensor.as<float>()[0];
    if (tensor.dtype() == DType::i32) return tensor.as<int32_t>()[0];
    if (tensor.dtype() != DType::i64) fail("its field \"{}\" must be FLOAT32, INT32 or INT64", name);
    return static_cast<double>(tensor.as<int64_t>()[0]);
  }

 private:
  std::map<std::string, Tensor> values_;
};

/// It normalises over all but the first two axes, in FP32 whatever its `type_id`.
Values skip_layer_norm(const Step& s, const Settings& settings) {
  constexpr double kEpsilon = 1.2e-7;
  s.require_broadcast({s[0], s[1]});
  if (s.rank(s[0]) < 3) fail("its inputs must be [S, B, E, 1, 1], but are {}", to_text(s.dims(s[0])));
  const auto real = [&](int32_t i) {
    const float scale = scale_of(*s.layer.getInput(i));
    if (!is_float(s.dtype(s[i])) && scale == 0)
      fail("its input {} is not floating-point, so it needs a dynamic range", i);
    return restore(s, s[i], {s.dtype(s[i]), TensorFormat::kLINEAR, scale}, {}, DType::f32);
  };
  Value sum = s.op("Add", {real(0), real(1)});
  const Value shape = s.shape(sum);
  sum = s.reshape(sum, s.list({s.shape(sum, 0, 2), s.shape(settings.vector(s, "gamma"))}));
  if (settings.has("bias")) sum = s.op("Add", {sum, settings.vector(s, "bias")});
  const Value y = s.op("LayerNormalization", {sum, settings.vector(s, "gamma"), settings.vector(s, "beta")},
                       {{"epsilon", kEpsilon}});
  return {s.cast(s.reshape(y, shape), is_float(s.dtype(s[0])) ? s.dtype(s[0]) : DType::f32)};
}

/// Centres and sizes as corners.
Value as_corners(const Ops& s, Value boxes) {
  const Value centre = s.slice(boxes, -1, 0, 2), half = s.op("Mul", {s.slice(boxes, -1, 2, 4), s.like(boxes, 0.5)});
  return s.concat({s.op("Sub", {centre, half}), s.op("Add", {centre, half})}, -1);
}

/// The scores as probabilities, with minus infinity for those that cannot be chosen.
Value eligible_scores(const Step& s, const Settings& settings) {
  Value scores = s.cast(s[1], DType::f32);
  if (settings.number("score_activation", 0) != 0) scores = s.op("Sigmoid", {scores});
  const Value never = s.like(scores, -INFINITY), classes = s.iota(s.size(scores, 2));
  const Value background = s.integer(static_cast<int64_t>(settings.number("background_class", -1)));
  return s.op("Where", {s.op("Equal", {classes, background}), never, scores});
}

Values efficient_nms(const Step& s, const Settings& settings) {
  if (s.has(2)) fail("anchors are not supported. Decode the boxes in the network");
  if (s.rank(s[1]) != 3) fail("its scores must be [N,B,C], but are {}", to_text(s.dims(s[1])));
  Value boxes = s.cast(s[0], DType::f32), scores = eligible_scores(s, settings);
  if (s.rank(boxes) == 4 && s.dims(boxes)[2] == 1) boxes = s.squeeze(boxes, {2});
  if (settings.number("box_coding", 0) != 0) boxes = as_corners(s, boxes);
  std::optional<Value> best_classes;
  if (settings.number("class_agnostic", 0) != 0) {
    if (s.rank(boxes) == 4) fail("class_agnostic is not supported with a box for each class");
    const Values best = s.ops("TopK", {scores, s.ints({1})}, {}, 2);
    scores = best[0], best_classes = s.squeeze(best[1], {2});
  }
  const auto most = static_cast<int64_t>(settings.number("max_output_boxes", 100));
  const float threshold = std::nextafter(static_cast<float>(settings.number("score_threshold", 0.5)), -INFINITY);
  const Value rows =
      suppress_boxes(s, boxes, scores, s.integer(most), s.like(scores, settings.number("iou_threshold", 0.5)),
                     s.like(scores, threshold), false);

  // The survivors' scores go back to their places, from which each item takes its best.
  const Value never = s.like(scores, -INFINITY), by_class = s.transpose(scores, {0, 2, 1});
  const Value kept =
      s.op("ScatterND", {s.op("Expand", {never, s.shape(by_class)}), rows, s.op("GatherND", {by_class, rows})});
  const Values best =
      s.ops("TopK", {s.op("Pad", {s.op("Flatten", {kept}), s.ints({0, 0, 0, most}), never}), s.ints({most})}, {}, 2);
  const Value found = s.op("Greater", {best[0], never});
  const auto or_zero = [&](Value x, Value mask) { return s.op("Where", {mask, x, s.like(x, 0)}); };
  const Value place = or_zero(best[1], found), count = s.size(scores, 1), box = s.op("Mod", {place, count});
  const Value classes =
      best_classes ? s.op("GatherElements", {*best_classes, box}, {{"axis", int64_t{1}}}) : s.op("Div", {place, count});
  Value where = s.unsqueeze(box, {2});
  if (s.rank(boxes) == 4) where = s.concat({where, s.unsqueeze(classes, {2})}, 2);
  const Value chosen = s.op("GatherND", {boxes, where}, {{"batch_dims", int64_t{1}}});
  return {s.op("ReduceSum", {s.cast(found, DType::i32), s.ints({1})}),
          s.cast(or_zero(chosen, s.unsqueeze(found, {2})), s.dtype(s[0])),
          s.cast(or_zero(best[0], found), s.dtype(s[0])), s.cast(or_zero(classes, found), DType::i32)};
}

struct Recipe {
  const char *name, *version;
  int32_t outputs;
  Values (*lower)(const Step&, const Settings&);
  std::vector<std::string> required;
  std::vector<PluginField> fields;
};

const std::vector<Recipe>& recipes() {
  const auto real = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kFLOAT32, 1); };
  const auto whole = [](const char* name) { return PluginField(name, nullptr, PluginFieldType::kINT32, 1); };
  const char* const skip = "CustomSkipLayerNormPluginDynamic";
  static const std::vector<Recipe> all = {
      {skip,
       "1",
       1,
       skip_layer_norm,
       {"ld", "type_id", "beta", "gamma"},
       {whole("ld"), whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {skip,
       "2",
       1,
       skip_layer_norm,
       {"type_id", "beta", "gamma"},
       {whole("type_id"), real("beta"), real("gamma"), real("bias")}},
      {"EfficientNMS_TRT",
       "1",
       4,
       efficient_nms,
       {},
       {real("score_threshold"), real("iou_threshold"), whole("max_output_boxes"), whole("background_class"),
        whole("score_activation"), whole("class_agnostic"), whole("box_coding")}}};
  return all;
}

/// Carries a recipe and its settings to the network. It never reaches a plan, so it refuses to be run or stored.
class BuiltIn final : public IPluginV2, public Composite {
 public:
  BuiltIn(const Recipe& recipe, Settings settings) : recipe_(recipe), settings_(std::move(settings)) {}

  Values lower(const Step& s) const override {
    s.require_explicit_batch();
    return recipe_.lower(s, settings_);
  }

  const char* getPluginType() const noexcept override { return recipe_.name; }
  const char* getPluginVersion() const noexcept override { return recipe_.version; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  int32_t getNbOutputs() const noexcept override { return recipe_.outputs; }
  IPluginV2* clone() const noexcept override { return new BuiltIn(*this); }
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
  const Recipe& recipe_;
  Settings settings_;
  std::string space_;
};

class BuiltInCreator final : public IPluginCreator {
 public:
  BuiltInCreator(const Recipe& recipe, std::string space)
      : recipe_(recipe),
        fields_{static_cast<int32_t>(recipe.fields.size()), recipe.fields.data()},
        space_(std::move(space)) {}

  const char* getPluginName() const noexcept override { return recipe_.name; }
  const char* getPluginVersion() const noexcept override { return recipe_.version; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept override { return nullptr; }

  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) noexcept override {
    return guarded<IPluginV2*>(Reporter(*::getLogger()), recipe_.name, nullptr, [&] {
      Settings settings(fields != nullptr ? *fields : PluginFieldCollection{});
      for (const std::string& name : recipe_.required) {
        if (!settings.has(name)) fail("the field \"{}\" is missing", name);
      }
      return new BuiltIn(recipe_, std::move(settings));
    });
  }

 private:
  const Recipe& recipe_;
  PluginFieldCollection fields_;
  std::string space_;
};

}  // namespace

void register_builtin_plugins(const std::string& space) {
  static std::deque<BuiltInCreator> creators;
  for (const Recipe& recipe : recipes()) {
    if (!getPluginRegistry()->registerCreator(creators.emplace_back(recipe, space), space.c_str())) creators.pop_back();
  }
}

}  // namespace camshaft::trt
