// Lowering a plugin layer: its shapes, the choice of types and formats, and the conversions round it.
#include <algorithm>

#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

struct Formula final : IDimensionExpr {
  Formula(Value value, std::optional<int64_t> known) : value(value), known(known) {}
  bool isConstant() const noexcept override { return known.has_value(); }
  int64_t getConstantValue() const noexcept override { return known.value_or(INT64_MIN); }

  Value value;
  std::optional<int64_t> known;
};

class Formulas final : public IExprBuilder {
 public:
  explicit Formulas(const Step& step) : s_(step) {}

  const IDimensionExpr* constant(int64_t value) noexcept override {
    return &all_.emplace_back(s_.integer(value), value);
  }

  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& a,
                                  const IDimensionExpr& b) noexcept override try {
    return from_scalar(apply(op, static_cast<const Formula&>(a).value, static_cast<const Formula&>(b).value));
  } catch (const Error& error) {
    failure_ = error.what();
    return constant(0);
  }

  DimsExprs of(Value x) {
    DimsExprs shape{};
    const Dims dims = to_dims(s_.seen_dims(x));
    for (; shape.nbDims < dims.nbDims; ++shape.nbDims)
      shape.d[shape.nbDims] = from_scalar(s_.size(x, s_.lead + shape.nbDims));
    return shape;
  }

  /// As a vector, without the implicit batch.
  Value list(const DimsExprs& shape) const {
    if (!failure_.empty()) fail("{}", failure_);
    if (shape.nbDims < 0 || shape.nbDims > Dims::MAX_DIMS || std::count(shape.d, shape.d + shape.nbDims, nullptr) > 0) {
      fail("the plugin gave no valid shape for an output");
    }
    Values sizes;
    for (int32_t i = 0; i < shape.nbDims; ++i) sizes.push_back(static_cast<const Formula*>(shape.d[i])->value);
    return s_.list(sizes);
  }

 private:
  Value apply(DimensionOperation op, Value a, Value b) const {
    constexpr const char* kTypes[] = {"Add", "Mul", "Max", "Min", "Sub", "Equal", "Less"};
    if (op == DimensionOperation::kCEIL_DIV) a = s_.op("Add", {a, s_.op("Sub", {b, s_.integer(1)})});
    if (op == DimensionOperation::kCEIL_DIV || op == DimensionOperation::kFLOOR_DIV) return s_.floor_divide(a, b);
    return s_.cast(s_.op(look_up(kTypes, op), {a, b}), DType::i64);
  }

  const IDimensionExpr* from_scalar(Value value) {
    const std::optional<Ints> known = known_integers(s_.graph, value);
    return &all_.emplace_back(value, known ? std::optional(known->at(0)) : std::nullopt);
  }

  const Step& s_;
  std::deque<Formula> all_;
  std::string failure_;
};

class PluginRule {
 public:
  PluginRule(const Step& step, const Plugin& plugin) : s_(step), plugin_(plugin), inputs_(step.inputs()) {
    if (!plugin.is_static()) s_.require_explicit_batch();
    Formulas formulas(s_);
    std::vector<DimsExprs> shapes;
    for (Value& x : inputs_) {
      x = s_.lowering.for_each_item(s_, x);
      shapes.push_back(formulas.of(x));
      declared_.push_back(to_data_type(s_.dtype(x)));
      describe(s_.seen_dims(x));
    }
    tensors_.inputs = static_cast<int32_t>(inputs_.size());
    for (const DataType type : plugin.output_types(declared_)) declared_.push_back(type);
    for (const DimsExprs& shape : plugin.output_shapes(shapes, formulas)) {
      const Value sizes = formulas.list(shape);
      shapes_.push_back(s_.lead > 0 ? s_.list({s_.size(inputs_.at(0), 0), sizes}) : sizes);
      describe(s_.dims(s_.op("Expand", {s_.integer(0), sizes})));
    }
  }

  Values run() {
    const BuildPlan* plan = s_.lowering.is_preview() ? nullptr : s_.lowering.plan;
    std::shared_ptr<Plugin> prepared;
    if (plan != nullptr) {
      add_ranges();
      if (!choose(0))
        fail("the plugin {} supports no combination of types and formats for its tensors", plugin_.id().str());
      prepared = plugin_.clone();
      prepared->prepare(tensors_, std::max(plan->max_batch, 1));
    }
    Values stored;
    for (size_t i = 0; i < inputs_.size(); ++i) stored.push_back(store(s_, inputs_[i], storage(i)));
    std::vector<PluginOutput> outputs;
    for (size_t i = inputs_.size(); i < declared_.size(); ++i) outputs.push_back({storage(i).dtype, padded_shape(i)});
    const PluginSetup setup{plugin_.id(), s_.name, plan != nullptr ? plan->max_batch : 0, tensors_};
    Values results = add_plugin_kernel(s_.lowering, setup, prepared, stored, outputs);
    for (size_t i = inputs_.size(); Value & y : results) {
      y = restore(s_, y, storage(i), dims(i), to_dtype(declared_[i]));
      ++i;
    }
    return results;
  }

 private:
  const ITensor& tensor(size_t i) const {
    return *(i < inputs_.size() ? s_.layer.record.inputs[i] : s_.layer.record.outputs.at(i - inputs_.size()));
  }

  void describe(const Ints& sizes) {
    const size_t i = tensors_.all.size();
    const Dims all = to_dims(sizes);
    const float scale = scale_of(tensor(i));
    tensors_.all.push_back({{all, declared_.at(i), TensorFormat::kLINEAR, scale > 0 ? scale : 1}, all, all, all});
  }

  /// The widest ranges over all profiles.
  void add_ranges() {
    for (size_t i = 0; i < tensors_.all.size(); ++i) {
      DynamicPluginTensorDesc& t = tensors_.all[i];
      if (std::count(t.desc.dims.d, t.desc.dims.d + t.desc.dims.nbDims, -1) == 0) continue;
      const ShapeRange range = s_.lowering.range_of(tensor(i));
      t.min = to_dims(range.min), t.opt = to_dims(range.opt), t.max = to_dims(range.max);
    }
  }

  /// With the implicit batch.
  Ints dims(size_t i) const {
    Ints sizes = to_ints(tensors_.all[i].desc.dims);
    sizes.insert(sizes.begin(), s_.lead, -1);
    return sizes;
  }

  Storage storage(size_t i) const {
    const PluginTensorDesc& desc = tensors_.all[i].desc;
    return {to_dtype(desc.type), desc.format, scale_of(tensor(i))};
  }

  Value padded_shape(size_t i) const {
    const Ints logical = dims(i);
    Ints extra = Format::of(storage(i).format).padded(logical);
    for (size_t axis = 0; axis < extra.size(); ++axis) extra[axis] -= logical[axis];
    return s_.op("Add", {shapes_[i - inputs_.size()], s_.ints(extra)});
  }

  /// The types that a tensor may be given in, the most wanted first.
  std::vector<DataType> candidates(size_t i) const {
    const IBuilderConfig& config = *s_.lowering.plan->config;
    const bool is_fixed = s_.lowering.network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
    if (is_fixed || !is_float(to_dtype(declared_[i]))) return {declared_[i]};
    std::vector<DataType> types;
    if (i >= inputs_.size()) {
      std::vector<DataType> chosen;
      for (size_t k = 0; k < inputs_.size(); ++k) chosen.push_back(tensors_.all[k].desc.type);
      types.push_back(plugin_.output_types(chosen)[i - inputs_.size()]);
    }
    if (s_.layer.precisionIsSet()) types.push_back(s_.layer.getPrecision());
    if (config.getFlag(BuilderFlag::kINT8)) types.push_back(DataType::kINT8);
    if (config.getFlag(BuilderFlag::kFP16)) types.push_back(DataType::kHALF);
    if (config.getFlag(BuilderFlag::kBF16)) types.push_back(DataType::kBF16);
    types.insert(types.end(), {declared_[i], DataType::kFLOAT, DataType::kHALF});
    std::vector<DataType> usable;
    for (const DataType type : types) {
      const bool holds_reals = type == DataType::kINT8 ? scale_of(tensor(i)) > 0 : is_float(to_dtype(type));
      if (holds_reals && std::count(usable.begin(), usable.end(), type) == 0) usable.push_back(type);
    }
    return usable;
  }

  /// Finds the most wanted types and formats that the plugin supports, for tensor `i` and those after it.
  bool choose(size_t i) {
    if (i == tensors_.all.size()) return true;
    PluginTensorDesc& desc = tensors_.all[i].desc;
    for (const DataType type : candidates(i)) {
      for (const TensorFormat format : all_formats()) {
        if (!Format::of(format).fits(to_ints(desc.dims))) continue;
        // A plugin that ignores formats would else have every combination of them tried before the next type.
        constexpr size_t kMostTries = 100'000;
        if (++tries_ > kMostTries && format != TensorFormat::kLINEAR) break;
        desc.type = type, desc.format = format;
        if (plugin_.supports(static_cast<int32_t>(i), tensors_) && choose(i + 1)) return true;
      }
    }
    return false;
  }

  const Step& s_;
  const Plugin& plugin_;
  Values inputs_, shapes_;
  std::vector<DataType> declared_;
  Descriptions tensors_;
  size_t tries_ = 0;
};

Values lower_plugin(const Step& s, const Plugin& plugin) {
  return plugin.composite() != nullptr ? plugin.composite()->lower(s) : PluginRule(s, plugin).run();
}

}  // namespace

Values lower(const Step& s, const IPluginV2Layer& layer) { return lower_plugin(s, *layer.plugin); }
Values lower(const Step& s, const IPluginV3Layer& layer) { return lower_plugin(s, *layer.plugin); }

}  // namespace camshaft::trt
