// Lowering a plugin layer: its shapes, the choice of types and formats, and the conversions round it.
#include <algorithm>

#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

/// Works a size out from the plugin's results.
using FromResults = std::function<Value(const Values& results)>;

struct DimensionExpr final : IDimensionExpr {
  DimensionExpr(Value value, std::optional<int64_t> known, FromResults from_results = {})
      : value(value), known(known), from_results(std::move(from_results)) {}
  bool isConstant() const noexcept override { return known.has_value(); }
  int64_t getConstantValue() const noexcept override { return known.value_or(INT64_MIN); }
  bool isSizeTensor() const noexcept override { return static_cast<bool>(from_results); }
  Value given(const Values& results) const { return from_results ? from_results(results) : value; }

  /// For a size that depends on data, its bound.
  Value value;
  std::optional<int64_t> known;
  FromResults from_results;
};

const DimensionExpr& expr_of(const IDimensionExpr& size) { return static_cast<const DimensionExpr&>(size); }

bool depends_on_data(const DimsExprs& shape) {
  return std::any_of(shape.d, shape.d + shape.nbDims, [](const IDimensionExpr* size) { return size->isSizeTensor(); });
}

class ExprBuilder final : public IExprBuilder {
 public:
  explicit ExprBuilder(const LayerContext& step) : s_(step) {}

  const IDimensionExpr* constant(int64_t value) noexcept override {
    return &all_.emplace_back(s_.integer(value), value);
  }

  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& a,
                                  const IDimensionExpr& b) noexcept override try {
    const Value value = apply(op, expr_of(a).value, expr_of(b).value);
    if (!a.isSizeTensor() && !b.isSizeTensor()) return from_scalar(value);
    return &all_.emplace_back(value, std::nullopt, [this, op, &a, &b](const Values& results) {
      return apply(op, expr_of(a).given(results), expr_of(b).given(results));
    });
  } catch (const Error& error) {
    failure_ = error.what();
    return constant(0);
  }

  const IDimensionExpr* declareSizeTensor(int32_t index, const IDimensionExpr&,
                                          const IDimensionExpr& upper) noexcept override {
    const Value most = expr_of(upper).value;
    return &all_.emplace_back(most, std::nullopt, [this, index, most](const Values& results) {
      if (index < 0 || index >= std::ssize(results) || s_.rank(results[index]) != 0 ||
          is_float(s_.dtype(results[index])))
        fail("the plugin declares its output {} to be a size, so that must be an integer scalar", index);
      if (!sizes_.contains(index)) sizes_[index] = read_size(s_.graph, s_.cast(results[index], DType::i64), most);
      return sizes_.at(index);
    });
  }

  /// The elements of a shape input.
  DimsExprs elements_of(Value x) {
    const int64_t count = volume(s_.dims(x));
    if (s_.rank(x) > 1 || count < 0 || count > Dims::MAX_DIMS)
      fail("a shape input must be a scalar or a vector of at most 8 values, but one is {}", to_text(s_.dims(x)));
    DimsExprs values{};
    for (; values.nbDims < count; ++values.nbDims)
      values.d[values.nbDims] = from_scalar(s_.element(s_.list({x}), values.nbDims));
    return values;
  }

  /// The part of a result that the plugin has filled.
  Value filled_part(Value y, const DimsExprs& shape, const Values& results) const {
    Values sizes;
    Value count = s_.integer(1);
    for (int32_t i = 0; i < shape.nbDims; ++i)
      count = s_.op("Mul", {count, sizes.emplace_back(expr_of(*shape.d[i]).given(results))});
    return s_.reshape(s_.op("Slice", {s_.reshape(y, Ints{-1}), s_.ints({0}), s_.list({count})}), s_.list(sizes));
  }

  DimsExprs of(Value x) {
    DimsExprs shape{};
    const Dims dims = to_dims(s_.seen_dims(x));
    for (; shape.nbDims < dims.nbDims; ++shape.nbDims)
      shape.d[shape.nbDims] = from_scalar(s_.size(x, s_.batch_axes + shape.nbDims));
    return shape;
  }

  /// As a vector, without the implicit batch.
  Value list(const DimsExprs& shape) const {
    if (!failure_.empty()) fail("{}", failure_);
    if (shape.nbDims < 0 || shape.nbDims > Dims::MAX_DIMS || std::count(shape.d, shape.d + shape.nbDims, nullptr) > 0) {
      fail("the plugin gave no valid shape for an output");
    }
    Values sizes;
    for (int32_t i = 0; i < shape.nbDims; ++i) sizes.push_back(expr_of(*shape.d[i]).value);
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

  const LayerContext& s_;
  std::deque<DimensionExpr> all_;
  std::map<int32_t, Value> sizes_;
  std::string failure_;
};

class PluginRule {
 public:
  PluginRule(const LayerContext& step, const PluginLayer& layer)
      : s_(step), plugin_(*layer.plugin), builder_(step), inputs_(step.inputs()) {
    if (!plugin_.is_static()) s_.require_explicit_batch();
    std::vector<DimsExprs> shapes, values;
    for (size_t i = inputs_.size() - layer.shapeInputs; i < inputs_.size(); ++i)
      values.push_back(builder_.elements_of(s_.sizes(i)));
    inputs_.resize(inputs_.size() - layer.shapeInputs);
    for (Value& x : inputs_) {
      x = s_.lowering.for_each_item(s_, x);
      x = s_.cast(x, to_dtype(in_release(to_data_type(s_.dtype(x)))));
      shapes.push_back(builder_.of(x));
      declared_.push_back(to_data_type(s_.dtype(x)));
      describe(s_.seen_dims(x));
    }
    tensors_.inputs = static_cast<int32_t>(inputs_.size());
    for (const DataType type : plugin_.output_types(declared_)) declared_.push_back(type);
    outputs_ = plugin_.output_shapes(shapes, values, builder_);
    for (const DimsExprs& shape : outputs_) {
      const Value sizes = builder_.list(shape);
      shapes_.push_back(s_.batch_axes > 0 ? s_.list({s_.size(inputs_.at(0), 0), sizes}) : sizes);
      describe(s_.dims(s_.op("Expand", {s_.integer(0), sizes})));
    }
  }

  Values run() {
    const BuildSettings* settings = s_.lowering.is_preview() ? nullptr : s_.lowering.settings;
    std::shared_ptr<Plugin> prepared;
    if (settings != nullptr) {
      add_ranges();
      if (!choose(0))
        fail("the plugin {} supports no combination of types and formats for its tensors", plugin_.id().str());
      prepared = plugin_.clone();
      prepared->prepare(tensors_, std::max(settings->max_batch, 1));
    }
    Values stored;
    for (size_t i = 0; i < inputs_.size(); ++i) stored.push_back(store(s_, inputs_[i], storage(i)));
    std::vector<PluginOutput> outputs;
    for (size_t i = inputs_.size(); i < declared_.size(); ++i) outputs.push_back({storage(i).dtype, padded_shape(i)});
    const PluginSetup setup{plugin_.id(), s_.name, settings != nullptr ? settings->max_batch : 0, tensors_};
    Values results = add_plugin_kernel(s_.lowering, setup, prepared, stored, outputs);
    for (size_t i = inputs_.size(); Value & y : results) {
      y = restore(s_, y, storage(i), dims(i), to_dtype(declared_[i]));
      ++i;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (depends_on_data(outputs_[i])) results[i] = builder_.filled_part(results[i], outputs_[i], results);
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
      t.min = to_dims(range.min);
      t.opt = to_dims(range.opt);
      t.max = to_dims(range.max);
    }
  }

  /// With the implicit batch.
  Ints dims(size_t i) const {
    Ints sizes = to_ints(tensors_.all[i].desc.dims);
    sizes.insert(sizes.begin(), s_.batch_axes, -1);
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
    const IBuilderConfig& config = *s_.lowering.settings->config;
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
        if (format != TensorFormat::kLINEAR && i >= inputs_.size() && depends_on_data(outputs_[i - inputs_.size()]))
          break;
        // A plugin that ignores formats would else have every combination of them tried before the next type.
        constexpr size_t kMostTries = 100'000;
        if (++tries_ > kMostTries && format != TensorFormat::kLINEAR) break;
        desc.type = type;
        desc.format = format;
        if (plugin_.supports(static_cast<int32_t>(i), tensors_) && choose(i + 1)) return true;
      }
    }
    return false;
  }

  const LayerContext& s_;
  const Plugin& plugin_;
  ExprBuilder builder_;
  Values inputs_, shapes_;
  std::vector<DimsExprs> outputs_;
  std::vector<DataType> declared_;
  TensorDescs tensors_;
  size_t tries_ = 0;
};

Values lower_plugin(const LayerContext& s, const PluginLayer& layer) {
  const Composite* composite = layer.plugin->composite();
  return composite != nullptr ? composite->lower(s) : PluginRule(s, layer).run();
}

}  // namespace

Values lower(const LayerContext& s, const IPluginV2Layer& layer) { return lower_plugin(s, layer); }
Values lower(const LayerContext& s, const IPluginV3Layer& layer) { return lower_plugin(s, layer); }

}  // namespace camshaft::trt
