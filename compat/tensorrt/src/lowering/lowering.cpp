#include "lowering/lowering.h"

#include <algorithm>

#include "parser/parsed_layers.h"

namespace camshaft::trt {
namespace {

const Ints& pick(const BuildSettings& settings, const ProfileShape& corner, const std::string& input) {
  return selected(settings.profiles[corner.first].at(input), corner.second);
}

/// Of a size or, for a shape tensor, a value.
int64_t largest(const BuildSettings& settings, const std::string& input, size_t index) {
  int64_t most = 1;
  for (const Profile& profile : settings.profiles) most = std::max(most, profile.at(input).max[index]);
  return most;
}

/// The type that the layers see in an input. A weakly typed network converts to it from the type that is bound.
DType computed_type(const ITensor& input) {
  const DType declared = to_dtype(input.record.layer_type.type);
  return declared == DType::i8 && input.dynamicRangeIsSet() ? DType::f32 : declared;
}

/// How many inputs a layer takes, with those that only `setInput` gives.
size_t most_inputs(const ILayer& layer) {
  using enum LayerType;
  static const std::map<LayerType, size_t> kWithOptional = {{kCONVOLUTION, 3},
                                                            {kDECONVOLUTION, 3},
                                                            {kFULLY_CONNECTED, 2},
                                                            {kSHUFFLE, 2},
                                                            {kRESIZE, 2},
                                                            {kTOPK, 2},
                                                            {kSLICE, 6},
                                                            {kSLICE_ASSIGN, 5},
                                                            {kFILL, 3},
                                                            {kNMS, 5},
                                                            {kQUANTIZE, 3},
                                                            {kDEQUANTIZE, 3},
                                                            {kDYNAMIC_QUANTIZE, 2},
                                                            {kRECURRENCE, 2},
                                                            {kLOOP_OUTPUT, 2},
                                                            {kRNN_V2, 4},
                                                            {kATTENTION_OUTPUT, 7},
                                                            {kROTARY_EMBEDDING, 4},
                                                            {kKVCACHE_UPDATE, 4}};
  const auto found = kWithOptional.find(layer.getType());
  return found != kWithOptional.end() ? found->second : layer.record.first_inputs;
}

/// A layer's result in the type that `setOutputType` asks for. A request for a precision is left to the build.
Value with_requested_type(const Ops& ops, const ITensor& output, Value y) {
  const ILayer& layer = *output.record.producer;
  const DataType wanted = output.record.layer_type.type;
  const DType given = ops.dtype(y);
  const auto refuse = [&] {
    fail("its output is {}, and set_output_type cannot make that {}. Add a cast or a quantize layer",
         name_of_enum(nearest_data_type(given)), name_of_enum(wanted));
  };
  if (wanted == nearest_data_type(given)) return y;
  const bool is_hint = is_float(given) && (wanted == DataType::kINT8 || (layer.record.parsed && is_precision(wanted)));
  if (layer.getType() == LayerType::kIDENTITY && !is_hint) return ops.cast(y, to_dtype(wanted));
  const bool wants_index = wanted == DataType::kINT32 || wanted == DataType::kINT64;
  if (wants_index && (given == DType::i32 || given == DType::i64))
    return layer.record.parsed ? y : ops.cast(y, to_dtype(wanted));
  if (wants_index || wanted == DataType::kBOOL || wanted == DataType::kUINT8) refuse();
  if (layer.record.parsed && layer.getType() == LayerType::kQUANTIZE && !is_precision(wanted)) refuse();
  return y;
}

}  // namespace

Values apply_rule(const LayerContext& step) {
  switch (step.layer.getType()) {
#define CAMSHAFT_TRT_CASE(Name, kind, ...) \
  case LayerType::kind:                    \
    return lower(step, static_cast<const I##Name##Layer&>(step.layer));
    CAMSHAFT_TRT_LAYERS(CAMSHAFT_TRT_CASE)
#undef CAMSHAFT_TRT_CASE
    default:
      fail("layers of type {} are not supported", name_of_enum(step.layer.getType()));
  }
}

std::string shape_element_name(const std::string& tensor, size_t index) { return fmt::format("{}[{}]", tensor, index); }

std::string debug_output_name(const std::string& tensor) { return "(debug) " + tensor; }

Lowering::Lowering(const INetworkDefinition& network, const BuildSettings* settings, std::optional<ProfileShape> at)
    : network(network), settings(settings), at_(at) {
  if (settings == nullptr) return;
  for (const ITensor* input : network.state().inputs) try {
      const Value x = settings->shape_inputs.contains(input) ? add_shape_input(*input) : add_input(*input);
      if (settings->max_batch > 0 && !batch_) batch_ = Ops(graph, input->getName()).size(x, 0);
      values_[input] = x;
    } catch (const Error& error) {
      fail("input \"{}\": {}", input->getName(), error.what());
    }
}

Lowering::~Lowering() = default;

std::vector<Dimension> Lowering::input_dims(const ITensor& input) const {
  const TensorRecord& record = input.record;
  const bool batched = settings != nullptr && settings->max_batch > 0;
  Ints sizes = to_ints(record.dims);
  if (batched) sizes.insert(sizes.begin(), -1);
  std::vector<Dimension> dims;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::string name = !batched ? record.dim_names[axis] : "batch";
    if (sizes[axis] < 0 && settings != nullptr) {
      const int64_t first = pick(*settings, at_.value_or(ProfileShape()), record.name)[axis];
      const auto fixes = [&](const Profile& profile) {
        return profile.at(record.name).min[axis] == first && profile.at(record.name).max[axis] == first;
      };
      if (at_ || std::all_of(settings->profiles.begin(), settings->profiles.end(), fixes)) sizes[axis] = first;
    }
    if (sizes[axis] >= 0) {
      dims.emplace_back(sizes[axis]);
    } else {
      dims.emplace_back(name.empty() ? fmt::format("{}.{}", record.name, axis) : name);
    }
  }
  return dims;
}

Value Lowering::placeholder(DType dtype, const std::vector<Dimension>& dims) {
  return graph.input(std::to_string(placeholders_++), dtype, dims);
}

Value Lowering::add_input(const ITensor& input) {
  std::vector<Dimension> dims = input_dims(input);
  const DType dtype = computed_type(input);
  if (is_preview()) return placeholder(dtype, dims);
  Ints sizes;
  for (const Dimension& size : dims) sizes.push_back(size.index() == 0 ? std::get<0>(size) : -1);
  const Storage stored = storage(input, dtype, sizes);
  const Ints padded = Format::of(stored.format).padded(sizes);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (padded[axis] >= 0) dims[axis] = padded[axis];
    if (padded[axis] < 0)
      limit_size(graph, std::get<std::string>(dims[axis]), largest(*settings, input.getName(), axis));
  }
  return restore(Ops(graph, input.getName()), graph.input(input.getName(), stored.dtype, dims), stored, sizes, dtype);
}

Value Lowering::add_shape_input(const ITensor& input) {
  const Ops ops(graph, input.getName());
  const Ints& values = pick(*settings, at_.value_or(ProfileShape()), input.getName());
  Values elements;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string name = shape_element_name(input.getName(), i);
    if (!at_) limit_size(graph, name, largest(*settings, input.getName(), i));
    elements.push_back(at_ ? ops.integer(values[i]) : ops.size(graph.input(name, DType::u8, {0, name}), 1));
  }
  return ops.cast(ops.reshape(ops.list(elements), to_ints(input.record.dims)), computed_type(input));
}

Storage Lowering::storage(const ITensor& tensor, DType computed, const Ints& dims) const {
  if (tensor.getType() >= DataType::kINT4)
    fail("it is {}, which no input or output can be. Dequantize it", name_of_enum(tensor.getType()));
  const bool core_converts = settings->core_converts_io && is_float(computed);
  Storage stored{core_converts ? computed : to_dtype(tensor.getType()), TensorFormat::kLINEAR, scale_of(tensor)};
  if (stored.dtype == DType::i8 && is_float(computed) && stored.scale == 0) {
    fail("it is bound as INT8, which needs a dynamic range. Call set_dynamic_range on it");
  }
  for (const TensorFormat format : all_formats()) {
    if ((tensor.getAllowedFormats() & bit(format)) == 0 || !Format::of(format).fits(dims)) continue;
    stored.format = format;
    return stored;
  }
  fail("none of its allowed formats fits the shape {}: all but LINEAR need a static number of channels", to_text(dims));
}

void Lowering::add_outputs() {
  for (const auto& layer : network.state().layers) {
    if (layer->getType() == LayerType::kASSERTION) lower_layer(*layer);
  }
  for (const ITensor* output : network.state().outputs) {
    const Ops ops(graph, output->getName());
    const Value computed = value(*output);
    try {
      const Value x = for_each_item(ops, computed);
      if (output->record.is_shape_output) {
        add_shape_output(ops, x);
      } else {
        graph.output(output->getName(), store(ops, x, storage(*output, ops.dtype(x), ops.dims(x))));
      }
    } catch (const Error& error) {
      fail("output \"{}\": {}", output->getName(), error.what());
    }
  }
  for (const ITensor& tensor : network.state().tensors) {
    if (!tensor.record.is_debug) continue;
    const Ops ops(graph, tensor.getName());
    const Value x = value(tensor);
    graph.output(debug_output_name(tensor.getName()),
                 ops.cast(x, to_dtype(in_release(nearest_data_type(ops.dtype(x))))));
  }
}

void Lowering::add_shape_output(const Ops& ops, Value x) {
  const int64_t count = volume(ops.dims(x));
  if (batch_ || ops.rank(x) > 1 || count < 0 || (ops.dtype(x) != DType::i32 && ops.dtype(x) != DType::i64))
    fail("an output for shapes must be a scalar or a vector of integers, of a static size, under an explicit batch");
  const Value values = ops.cast(ops.list({x}), DType::i64);
  for (int64_t i = 0; i < count; ++i) {
    const Value shape = ops.list({ops.integer(0), ops.element(values, i)});
    graph.output(shape_element_name(ops.name, i), ops.op("Expand", {graph.scalar(DType::u8, 0), shape}));
  }
}

Value Lowering::for_each_item(const Ops& ops, Value x) const {
  if (!batch_ || ops.dims(x)[0] != 1) return x;
  return ops.op("Expand", {x, ops.list({*batch_, ops.shape(x, 1, ops.rank(x))})});
}

Value Lowering::value(const ITensor& tensor) {
  const std::optional<Value> found = find(tensor);
  if (!found) fail("\"{}\" is a sequence or holds packed integers, which only parsed layers can use", tensor.getName());
  return *found;
}

std::optional<Value> Lowering::find(const ITensor& tensor) {
  // A path of tensors, each of which waits for the next. Networks can be too deep to recurse over.
  std::vector<const ITensor*> path = {&tensor};
  while (!has(tensor)) {
    const ITensor& next = *path.back();
    const ILayer* layer = next.record.producer;
    if (path.size() > network.state().tensors.size()) fail("\"{}\" depends on itself", next.getName());
    if (layer == nullptr) {
      const Value input = add_input(next);
      values_[&next] = input;
    } else {
      const Tensors inputs = needs(*layer);
      const auto missing = std::find_if(inputs.begin(), inputs.end(), [&](ITensor* x) { return x && !has(*x); });
      if (missing != inputs.end()) {
        path.push_back(*missing);
        continue;
      }
      lower_layer(*layer);
    }
    path.pop_back();
  }
  return values_.at(&tensor);
}

void Lowering::lower_layer(const ILayer& layer) {
  Operands inputs;
  for (const ITensor* input : needs(layer)) {
    inputs.push_back(input == nullptr ? std::nullopt : layer.record.parsed ? values_.at(input) : value(*input));
  }
  Operands results = layer.record.parsed ? lower_parsed(layer, inputs) : Operands();
  try {
    if (!layer.record.parsed) {
      if (layer.record.inputs.size() > most_inputs(layer))
        fail("it takes at most {} inputs, but input {} is set", most_inputs(layer), layer.getNbInputs() - 1);
      const Values made = apply_rule(LayerContext(*this, layer, inputs));
      results.assign(made.begin(), made.end());
    }
    for (size_t i = 0; i < layer.record.outputs.size(); ++i) {
      const ITensor& output = *layer.record.outputs[i];
      if (output.record.layer_type.is_set && results.at(i))
        results[i] = with_requested_type(Ops(graph, layer.getName()), output, *results[i]);
    }
  } catch (const Error& error) {
    fail("layer \"{}\": {}", layer.getName(), error.what());
  }
  read_.insert(layer.record.inputs.begin(), layer.record.inputs.end());
  for (size_t i = 0; i < layer.record.outputs.size(); ++i) values_[layer.record.outputs[i]] = results.at(i);
}

Operands Lowering::lower_parsed(const ILayer& layer, const Operands& inputs) {
  const ParsedNode& parsed = *layer.record.parsed;
  const auto* constant = dynamic_cast<const IConstantLayer*>(&layer);
  const bool refits = constant != nullptr && refit_name(layer, constant->getWeights(), WeightsRole::kCONSTANT) &&
                      network.state().preview(network).find(*layer.getOutput(0));
  if (parsed.edited || refits) try {
      const Values made = lower_by_fields(*this, layer, inputs);
      return {made.begin(), made.end()};
    } catch (const Error& error) {
      fail("layer \"{}\", whose fields were set after it was parsed: {}", layer.getName(), error.what());
    }
  std::unique_ptr<OnnxImporter>& importer = importers_[&parsed.model.nodes()];
  if (!importer) importer = std::make_unique<OnnxImporter>(parsed.model, graph);
  if (!parsed.index) return {importer->add_weight(parsed.weight_name)};
  return importer->add_node(*parsed.index, inputs, layer.getName());
}

ShapeRange Lowering::range_of(const ITensor& tensor) {
  using enum OptProfileSelector;
  const auto dims_at = [&](const ProfileShape& corner) {
    std::unique_ptr<Lowering>& preview = previews_[corner];
    if (!preview) preview = std::make_unique<Lowering>(network, settings, corner);
    return preview->graph.info(preview->value(tensor)).shape;
  };
  ShapeRange range = ShapeRange::fixed(dims_at({0, kOPT}));
  for (size_t profile = 0; profile < settings->profiles.size(); ++profile) {
    const Ints least = dims_at({profile, kMIN}), most = dims_at({profile, kMAX});
    for (size_t i = 0; i < least.size(); ++i) {
      range.min[i] = std::min(range.min[i], least[i]);
      range.max[i] = std::max(range.max[i], most[i]);
    }
  }
  return range;
}

bool Lowering::forget(const ILayer& layer) {
  const auto& outputs = layer.record.outputs;
  if (std::any_of(outputs.begin(), outputs.end(), [&](const ITensor* x) { return read_.contains(x); })) return false;
  for (const ITensor* output : outputs) values_.erase(output);
  return true;
}

LayerContext::LayerContext(Lowering& lowering, const ILayer& layer, Operands inputs)
    : Ops(lowering.graph, layer.getName()),
      lowering(lowering),
      layer(layer),
      batch_axes(lowering.batch_axes()),
      inputs_(std::move(inputs)) {}

Value LayerContext::operator[](size_t input) const {
  if (!has(input)) fail("its input {} is not set", input);
  return *inputs_[input];
}

Values LayerContext::inputs() const {
  Values all;
  for (size_t i = 0; i < inputs_.size(); ++i) all.push_back((*this)[i]);
  return all;
}

Value LayerContext::sizes(size_t input) const {
  require_explicit_batch();
  const Value x = (*this)[input];
  if (dtype(x) != DType::i32 && dtype(x) != DType::i64) {
    fail("its input {} must be INT32 or INT64, but is {}", input, name_of(dtype(x)));
  }
  return cast(x, DType::i64);
}

void LayerContext::require_explicit_batch() const {
  if (batch_axes > 0)
    fail("it needs an explicit batch. Create the network with EXPLICIT_BATCH, and give inputs a batch axis");
}

void LayerContext::require_broadcast(const Values& values, int64_t spared_axes) const {
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const Ints a = seen_dims(values[j]), b = seen_dims(values[i]);
      bool fits = a.size() == b.size();
      for (int64_t k = 0; fits && k < std::ssize(a) - spared_axes; ++k) {
        fits = a[k] == b[k] || a[k] == 1 || b[k] == 1 || a[k] < 0 || b[k] < 0;
      }
      if (fits) continue;
      const auto is_slice = [&](size_t input) {
        const ILayer* producer = layer.record.inputs[input]->record.producer;
        return producer != nullptr && producer->getType() == LayerType::kSLICE;
      };
      fail("the shapes {} and {} do not broadcast: {}{}", to_text(a), to_text(b),
           a.size() != b.size() ? "their ranks must be equal, so add a shuffle"
                                : "each pair of sizes must match or have a 1",
           is_slice(i) || is_slice(j) ? ". One is a slice, and add_slice takes a size, not an end" : "");
    }
  }
}

Ints LayerContext::seen_dims(Value x) const {
  const Ints all = dims(x);
  return {all.begin() + batch_axes, all.end()};
}

int64_t LayerContext::axis(Value x, int64_t given) const {
  const int64_t seen = rank(x) - batch_axes;
  if (given < -seen || given >= seen) fail("the shape {} has no axis {}", to_text(seen_dims(x)), given);
  return batch_axes + (given < 0 ? given + seen : given);
}

Ints LayerContext::axes(Value x, uint32_t mask) const {
  Ints found;
  for (int64_t i = 0; i < 32; ++i) {
    if ((mask >> i & 1) != 0) found.push_back(axis(x, i));
  }
  if (found.empty()) fail("its axes are 0, but must be a mask with bit i set for axis i");
  return found;
}

int64_t LayerContext::single_axis(Value x, uint32_t mask) const {
  const Ints found = axes(x, mask);
  if (found.size() != 1) fail("its axes are {}, but must be a mask with one bit set, such as 1 << axis", mask);
  return found[0];
}

}  // namespace camshaft::trt
