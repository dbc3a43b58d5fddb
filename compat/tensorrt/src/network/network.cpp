// The network's lists of inputs, outputs, layers and weights.
#include <algorithm>

#include "lowering/lowering.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

const char* label_of(LayerType type) {
  switch (type) {
#define CAMSHAFT_TRT_CASE(Name, kind, ...) \
  case LayerType::kind:                    \
    return LayerType::kind == LayerType::kSOFTMAX ? "Softmax" : #Name;
    CAMSHAFT_TRT_LAYERS(CAMSHAFT_TRT_CASE)
#undef CAMSHAFT_TRT_CASE
    default:
      return "ONNX";
  }
}

template <class Item>
auto* item_at(const INetworkDefinition& network, const std::vector<Item>& items, int32_t index, std::string_view what) {
  const bool exists = static_cast<size_t>(index) < items.size();
  if (!exists)
    network.report(Level::kERROR, fmt::format("there is no {} {}: the network has {}", what, index, items.size()));
  return exists ? &*items[index] : nullptr;
}

}  // namespace

}  // namespace camshaft::trt

namespace nvinfer1 {

INetworkDefinition::State::~State() { preview_.reset(); }

ILayer& INetworkDefinition::State::add(INetworkDefinition& network, std::unique_ptr<ILayer> layer, LayerType type,
                                       std::vector<ITensor*> layer_inputs, size_t output_count) {
  for (const ITensor* input : layer_inputs) {
    if (input != nullptr && input->record.network != &network)
      fail("\"{}\" belongs to another network", input->getName());
  }
  LayerRecord& record = layer->record;
  record = {&network, type, fmt::format("(Unnamed Layer* {}) [{}]", layers.size(), label_of(type))};
  record.inputs = std::move(layer_inputs);
  record.first_inputs = record.inputs.size();
  for (size_t i = 0; i < output_count; ++i) {
    ITensor& output = tensors.emplace_back();
    output.record = {&network, layer.get(),
                     record.name + (output_count > 1 ? fmt::format("_output_{}", i + 1) : "_output")};
    record.outputs.push_back(&output);
  }
  known_shape_tensors.reset();
  return *layers.emplace_back(std::move(layer));
}

Lowering& INetworkDefinition::State::preview(const INetworkDefinition& network) {
  if (!preview_) preview_ = std::make_shared<Lowering>(network);
  return *preview_;
}

void INetworkDefinition::State::forget(const ILayer* layer) {
  known_shape_tensors.reset();
  if (preview_ && (layer == nullptr || !loops.empty() || !conditionals.empty() || !preview_->forget(*layer)))
    preview_.reset();
}

INetworkDefinition::INetworkDefinition(IBuilder& builder, NetworkDefinitionCreationFlags flags)
    : Reporter(builder), mBuilder(builder), mFlags(flags), mState(std::make_unique<State>()) {}
INetworkDefinition::~INetworkDefinition() = default;

bool INetworkDefinition::hasImplicitBatchDimension() const noexcept {
  using enum NetworkDefinitionCreationFlag;
  return !getFlag(kEXPLICIT_BATCH) && !mState->is_parsed && mState->max_batch && *mState->max_batch > 0;
}

ITensor* INetworkDefinition::addInput(const char* name, DataType type, const Dims& dims) noexcept {
  return guarded<ITensor*>(*this, "addInput", nullptr, [&] {
    const std::string_view wanted = require_text(name, "the name");
    const Ints sizes = to_ints(dims);
    to_dtype(type);
    if (in_release(type) != type) fail("\"{}\" cannot be INT64, which the release in CAMSHAFT_TRT_VERSION lacks", name);
    if (std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < -1; })) {
      fail("\"{}\" has the shape {}, but a size must be at least 0, or -1 if it is dynamic", name, to_text(sizes));
    }
    for (const ITensor* other : mState->inputs) {
      if (other->getName() == wanted) fail("the network already has an input \"{}\"", name);
    }
    ITensor& input = mState->tensors.emplace_back();
    input.record = {this, nullptr, name, dims};
    input.record.io_type = input.record.layer_type = {true, type};
    return mState->inputs.emplace_back(&input);
  });
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept {
  if (tensor.record.network != this) {
    report(Level::kERROR, fmt::format("markOutput: \"{}\" belongs to another network", tensor.getName()));
  } else if (!tensor.isNetworkOutput()) {
    mState->outputs.push_back(&tensor);
  }
}

void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept {
  std::erase(mState->outputs, &tensor);
  tensor.record.is_shape_output = false;
  mState->known_shape_tensors.reset();
}

bool INetworkDefinition::markOutputForShapes(ITensor& tensor) noexcept {
  if (tensor.isNetworkOutput()) return false;
  markOutput(tensor);
  tensor.record.is_shape_output = tensor.isNetworkOutput();
  mState->known_shape_tensors.reset();
  return tensor.record.is_shape_output;
}

bool INetworkDefinition::unmarkOutputForShapes(ITensor& tensor) noexcept {
  const bool was_marked = tensor.record.is_shape_output;
  if (was_marked) unmarkOutput(tensor);
  return was_marked;
}

void INetworkDefinition::removeTensor(ITensor& tensor) noexcept {
  succeeds(*this, "removeTensor", [&] {
    if (!tensor.isNetworkInput()) fail("\"{}\" is a layer's output", tensor.getName());
    for (const auto& layer : mState->layers) {
      if (std::count(layer->record.inputs.begin(), layer->record.inputs.end(), &tensor) > 0)
        fail("layer \"{}\" reads \"{}\"", layer->getName(), tensor.getName());
    }
    std::erase(mState->inputs, &tensor);
    unmarkOutput(tensor);
    unmarkDebug(tensor);
  });
}

bool INetworkDefinition::markDebug(ITensor& tensor) noexcept {
  return succeeds(*this, "markDebug", [&] {
    if (tensor.record.network != this) fail("\"{}\" belongs to another network", tensor.getName());
    tensor.record.is_debug = true;
  });
}

bool INetworkDefinition::unmarkDebug(ITensor& tensor) noexcept {
  tensor.record.is_debug = false;
  return true;
}

int32_t INetworkDefinition::getNbInputs() const noexcept { return static_cast<int32_t>(mState->inputs.size()); }
int32_t INetworkDefinition::getNbOutputs() const noexcept { return static_cast<int32_t>(mState->outputs.size()); }
int32_t INetworkDefinition::getNbLayers() const noexcept { return static_cast<int32_t>(mState->layers.size()); }
ITensor* INetworkDefinition::getInput(int32_t i) const noexcept { return item_at(*this, mState->inputs, i, "input"); }
ITensor* INetworkDefinition::getOutput(int32_t i) const noexcept {
  return item_at(*this, mState->outputs, i, "output");
}
ILayer* INetworkDefinition::getLayer(int32_t i) const noexcept { return item_at(*this, mState->layers, i, "layer"); }

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  return succeeds(*this, "setWeightsName", [&] {
    const std::string_view wanted = require_text(name, "the name");
    const std::pair<const void*, int64_t> key(weights.values, weights.count);
    if (weights.values == nullptr) fail("the weights for \"{}\" are empty", name);
    for (const auto& [other, taken] : mState->weights_names) {
      if (taken == wanted && other != key) fail("other weights are already called \"{}\"", name);
    }
    mState->weights_names[key] = wanted;
  });
}

bool INetworkDefinition::markWeightsRefittable(const char* name) noexcept {
  if (name != nullptr) mState->marked_refittable.emplace(name);
  return name != nullptr;
}

bool INetworkDefinition::unmarkWeightsRefittable(const char* name) noexcept {
  return name != nullptr && mState->marked_refittable.erase(name) > 0;
}

bool INetworkDefinition::areWeightsMarkedRefittable(const char* name) const noexcept {
  return name != nullptr && mState->marked_refittable.contains(name);
}

}  // namespace nvinfer1
