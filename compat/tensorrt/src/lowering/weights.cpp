// A layer's weights as values of the graph: constants, or inputs where they can be refitted.
#include <algorithm>

#include "base/packed_types.h"
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

/// Larger weights cannot decide a shape, so a preview does not read them.
constexpr int64_t kLargestPreviewedWeights = 1024;
/// Fewer integers than this may be axes or sizes.
constexpr int64_t kFewestRefittableIntegers = 65;

/// The core has no type for INT4, FP4 or E8M0, so their values travel in INT8, FP8 and FP32.
Tensor unpacked(const Weights& weights, const Ints& shape) {
  if (weights.type == DataType::kE8M0) return core::unpack(DType::f32, 8, shape, weights.values);
  return core::unpack(weights.type == DataType::kINT4 ? DType::i8 : DType::f8e4m3, 4, shape, weights.values);
}

std::string given_name(const ILayer& layer, const Weights& weights, WeightsRole role) {
  const auto& names = layer.record.network->state().weights_names;
  if (const auto found = names.find({weights.values, weights.count}); found != names.end()) return found->second;
  const ParsedNode* parsed = layer.record.parsed.get();
  if (parsed == nullptr || role != WeightsRole::kCONSTANT) return layer.record.name + " " + name_of_enum(role);
  return parsed->index ? parsed->node().outputs.at(0) : parsed->weight_name;
}

/// The parsed convolutions that have a constant as their kernel or bias.
void add_readers(const ITensor& constant, NamedWeights& entry) {
  for (const auto& layer : constant.record.network->state().layers) {
    if (!layer->record.parsed || layer->getType() != LayerType::kCONVOLUTION) continue;
    if (layer->getInput(1) == &constant) entry.uses.emplace_back(layer->getName(), WeightsRole::kKERNEL);
    if (layer->getInput(2) == &constant) entry.uses.emplace_back(layer->getName(), WeightsRole::kBIAS);
  }
}

}  // namespace

std::optional<std::string> Lowering::refit_name(const ILayer& layer, const Weights& weights, WeightsRole role) const {
  if (is_preview() || !settings->unrefittable || is_in_body() || role == WeightsRole::kANY || weights.count <= 0 ||
      weights.type >= DataType::kINT4 || settings->unrefittable->contains(layer.getOutput(0))) {
    return std::nullopt;
  }
  const bool is_index =
      weights.type == DataType::kINT32 || weights.type == DataType::kINT64 || weights.type == DataType::kBOOL;
  if (is_index && weights.count < kFewestRefittableIntegers) return std::nullopt;
  std::string name = given_name(layer, weights, role);
  const bool is_wanted =
      !settings->config->getFlag(BuilderFlag::kREFIT_INDIVIDUAL) || network.state().marked_refittable.contains(name);
  return is_wanted ? std::optional(std::move(name)) : std::nullopt;
}

Value Lowering::refittable_input(const std::string& name, const ILayer& layer, const Weights& weights,
                                 WeightsRole role) {
  NamedWeights& entry = refittable[name];
  if (!weights_inputs_.contains(name)) {
    entry.values = Tensor::copy_of({to_dtype(weights.type), {weights.count}, const_cast<void*>(weights.values)});
    weights_inputs_[name] = {weights.values,
                             graph.input(weights_input_name(name), entry.values.dtype(), {weights.count})};
  }
  const auto [address, input] = weights_inputs_.at(name);
  if (address != weights.values)
    fail("other weights are called \"{}\" too. For refitting, give each layer a name of its own", name);
  entry.uses.emplace_back(layer.getName(), role);
  if (role == WeightsRole::kCONSTANT) add_readers(*layer.getOutput(0), entry);
  return input;
}

Value LayerContext::weights(const Weights& weights, const Ints& shape, WeightsRole role) const {
  constexpr const char* kWhat[] = {"kernel", "bias", "shift", "scale", "array of weights", "power"};
  const char* const what = look_up(kWhat, role);
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    fail("its {} would have the shape {}, but weights need static sizes", what, to_text(shape));
  }
  if (weights.count != volume(shape)) {
    fail("its {} has {} values, but needs {} for the shape {}", what, weights.count, volume(shape), to_text(shape));
  }
  if (weights.count > 0 && weights.values == nullptr) fail("its {} has a null address", what);
  if (weights.type >= DataType::kINT4 && weights.type <= DataType::kE8M0)
    return graph.constant(unpacked(weights, shape).view());
  const DType type = to_dtype(weights.type);
  if (lowering.is_preview() && !lowering.is_in_body() && weights.count > kLargestPreviewedWeights) {
    return lowering.placeholder(type, {shape.begin(), shape.end()});
  }
  if (const auto name = lowering.refit_name(layer, weights, role))
    return reshape(lowering.refittable_input(*name, layer, weights, role), shape);
  return graph.constant({type, shape, const_cast<void*>(weights.values)});
}

}  // namespace camshaft::trt
