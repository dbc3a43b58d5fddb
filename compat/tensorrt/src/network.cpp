// The network's records, and the questions that tensors and layers answer from its preview.
#include <algorithm>
#include <limits>
#include <utility>

#include "lowering.h"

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

/// A mask of the inputs whose values decide the layer's shapes.
uint32_t shape_inputs_of(const ILayer& layer) {
  static const std::map<std::string_view, uint32_t> kOnnx = {
      {"Reshape", 0b10}, {"Expand", 0b10},   {"Slice", 0b11110}, {"Tile", 0b10}, {"ConstantOfShape", 0b1},
      {"Range", 0b111},  {"Resize", 0b1110}, {"TopK", 0b10},     {"Pad", 0b10},  {"OneHot", 0b10},
      {"Split", 0b10},   {"Upsample", 0b10}};
  if (const ParsedNode* parsed = layer.record.parsed.get()) {
    const auto found = parsed->index ? kOnnx.find(parsed->node().type) : kOnnx.end();
    return found != kOnnx.end() ? found->second : 0;
  }
  if (const auto* plugin = dynamic_cast<const PluginLayer*>(&layer); plugin != nullptr && layer.getNbInputs() < 32)
    return (1U << layer.getNbInputs()) - (1U << (layer.getNbInputs() - plugin->shapeInputs));
  switch (layer.getType()) {
    // clang-format off
    using enum LayerType;
    case kSHUFFLE: case kRESIZE: case kTOPK: case kLOOP_OUTPUT: return 0b10;
    case kTRIP_LIMIT: return static_cast<const ITripLimitLayer&>(layer).getTripLimit() == TripLimit::kCOUNT ? 0b1 : 0;
    case kSLICE: return 0b1110;
    case kSLICE_ASSIGN: return 0b11100;
    case kFILL: return 0b1;
    case kONE_HOT: return 0b100;
    default: return 0;
      // clang-format on
  }
}

TensorInfo info_of(const ITensor& tensor) {
  Lowering& preview = tensor.record.network->state().preview(*tensor.record.network);
  return preview.graph.info(preview.value(tensor));
}

bool is_small(const ITensor& tensor, bool may_be_real) try {
  const TensorInfo info = info_of(tensor);
  const int64_t count = volume(info.shape);
  return (may_be_real || !is_float(info.dtype)) && info.shape.size() <= 1 && count >= 0 &&
         count <= (may_be_real ? 2 : 1) * Dims::MAX_DIMS;
} catch (const Error&) {
  return false;
}

/// INT4, FP4 or E8M0, if the tensor is of one of those, whose values the graph holds in a wider type.
std::optional<DataType> narrow_type(const ITensor& tensor) {
  using enum LayerType;
  const ITensor* source = &tensor;
  const auto only_moves = [](const ILayer* layer) {
    return layer != nullptr && (layer->getType() == kSHUFFLE || layer->getType() == kSLICE);
  };
  for (size_t left = tensor.record.network->state().layers.size(); left > 0 && only_moves(source->record.producer);
       --left)
    source = source->record.producer->getInput(0);
  const ILayer* layer = source->record.producer;
  DataType type = DataType::kFLOAT;
  if (const auto* constant = dynamic_cast<const IConstantLayer*>(layer)) type = constant->getWeights().type;
  if (const auto* quantize = dynamic_cast<const IQuantizeLayer*>(layer)) type = quantize->getToType();
  if (const auto* dynamic = dynamic_cast<const IDynamicQuantizeLayer*>(layer))
    type = source == layer->getOutput(0) ? dynamic->getToType() : dynamic->getScaleType();
  return type >= DataType::kINT4 ? std::optional(type) : std::nullopt;
}

/// A quantising or fill layer's type is a field, which `setOutputType` sets too. False for a type that it cannot give.
bool has_type_field(const ILayer& layer, DataType type) {
  using enum DataType;
  const bool is_real = type == kFLOAT || type == kHALF || type == kBF16;
  if (layer.record.parsed) return false;
  switch (layer.getType()) {
    case LayerType::kQUANTIZE:
    case LayerType::kDYNAMIC_QUANTIZE:
      return !is_real && type != kINT32 && type != kINT64 && type != kBOOL;
    case LayerType::kDEQUANTIZE:
      return is_real;
    case LayerType::kFILL:
      return is_real || type == kINT32 || type == kINT64;
    default:
      return false;
  }
}

/// Sets that field, and returns what it was.
DataType exchange_type_field(ILayer& layer, int32_t output, DataType type) {
  const auto exchange = [&](auto& typed) {
    const DataType former = typed.getToType();
    typed.setToType(type);
    return former;
  };
  if (layer.getType() == LayerType::kFILL) return exchange(static_cast<IFillLayer&>(layer));
  if (output == 0) return exchange(static_cast<QuantizingLayer&>(layer));
  auto& dynamic = static_cast<IDynamicQuantizeLayer&>(layer);
  const DataType former = dynamic.getScaleType();
  dynamic.setScaleType(type);
  return former;
}

template <class Item>
auto* item_at(const INetworkDefinition& network, const std::vector<Item>& items, int32_t index, std::string_view what) {
  const bool exists = static_cast<size_t>(index) < items.size();
  if (!exists)
    network.report(Level::kERROR, fmt::format("there is no {} {}: the network has {}", what, index, items.size()));
  return exists ? &*items[index] : nullptr;
}

std::set<const ITensor*> deciding_tensors(const INetworkDefinition& network, bool may_be_real) {
  std::vector<const ITensor*> pending;
  for (const auto& layer : network.state().layers) {
    const uint32_t mask = shape_inputs_of(*layer);
    for (int32_t i = 0; i < 32 && mask >> i != 0; ++i) {
      if ((mask >> i & 1) != 0) pending.push_back(layer->getInput(i));
    }
  }
  std::set<const ITensor*> found;
  while (!pending.empty()) {
    const ITensor* tensor = pending.back();
    pending.pop_back();
    if (tensor == nullptr || found.contains(tensor) || !is_small(*tensor, may_be_real)) continue;
    found.insert(tensor);
    const ILayer* producer = tensor->record.producer;
    if (producer == nullptr || producer->getType() == LayerType::kSHAPE) continue;
    pending.insert(pending.end(), producer->record.inputs.begin(), producer->record.inputs.end());
  }
  return found;
}

}  // namespace

bool is_scaled_cast(const ITensor& tensor) {
  const auto* cast = dynamic_cast<const ICastLayer*>(tensor.record.producer);
  return cast != nullptr && !cast->record.parsed && cast->getToType() == DataType::kINT8 && scale_of(tensor) > 0;
}

std::set<const ITensor*> shape_tensors(const INetworkDefinition& network) { return deciding_tensors(network, false); }
std::set<const ITensor*> structural_tensors(const INetworkDefinition& network) {
  return deciding_tensors(network, true);
}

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

INetworkDefinition::INetworkDefinition(const Reporter& reporter, NetworkDefinitionCreationFlags flags)
    : Reporter(reporter), mFlags(flags), mState(std::make_unique<State>()) {}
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

void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept { std::erase(mState->outputs, &tensor); }
int32_t INetworkDefinition::getNbInputs() const noexcept { return static_cast<int32_t>(mState->inputs.size()); }
int32_t INetworkDefinition::getNbOutputs() const noexcept { return static_cast<int32_t>(mState->outputs.size()); }
int32_t INetworkDefinition::getNbLayers() const noexcept { return static_cast<int32_t>(mState->layers.size()); }
ITensor* INetworkDefinition::getInput(int32_t i) const noexcept { return item_at(*this, mState->inputs, i, "input"); }
ITensor* INetworkDefinition::getOutput(int32_t i) const noexcept {
  return item_at(*this, mState->outputs, i, "output");
}
ILayer* INetworkDefinition::getLayer(int32_t i) const noexcept { return item_at(*this, mState->layers, i, "layer"); }

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  return guarded(*this, "setWeightsName", false, [&] {
    const std::string_view wanted = require_text(name, "the name");
    const std::pair<const void*, int64_t> key(weights.values, weights.count);
    if (weights.values == nullptr) fail("the weights for \"{}\" are empty", name);
    for (const auto& [other, taken] : mState->weights_names) {
      if (taken == wanted && other != key) fail("other weights are already called \"{}\"", name);
    }
    return mState->weights_names[key] = wanted, true;
  });
}

bool INetworkDefinition::markWeightsRefittable(const char* name) noexcept {
  return name != nullptr && (mState->marked_refittable.emplace(name), true);
}

bool INetworkDefinition::unmarkWeightsRefittable(const char* name) noexcept {
  return name != nullptr && mState->marked_refittable.erase(name) > 0;
}

bool INetworkDefinition::areWeightsMarkedRefittable(const char* name) const noexcept {
  return name != nullptr && mState->marked_refittable.contains(name);
}

Dims ITensor::getDimensions() const noexcept {
  if (isNetworkInput()) return record.dims;
  return guarded(*record.network, "getDimensions", kInvalidDims, [&] { return to_dims(info_of(*this).shape); });
}

void ITensor::setDimensions(const Dims& dims) noexcept {
  if (!isNetworkInput()) {
    return record.network->report(Level::kERROR,
                                  fmt::format("setDimensions: \"{}\" is not a network input", getName()));
  }
  record.dims = dims;
  record.network->state().forget(nullptr);
}

DataType ITensor::getType() const noexcept {
  if (record.io_type.is_set) return record.io_type.type;
  if (const std::optional<DataType> narrow = narrow_type(*this)) return *narrow;
  return guarded(*record.network, "getType", DataType::kFLOAT, [&] {
    const camshaft::DType dtype = info_of(*this).dtype;
    return is_float(dtype) && is_scaled_cast(*this) ? DataType::kINT8 : in_release(nearest_data_type(dtype));
  });
}

void ITensor::setType(DataType type) noexcept {
  record.io_type = {true, type};
  // Between the types in which real numbers are stored, or for a parsed network, only the binding changes.
  const bool converts = is_precision(type) && is_precision(record.layer_type.type) &&
                        !record.network->getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
  if (!isNetworkInput() || converts || record.network->state().is_parsed) return;
  record.layer_type = record.io_type;
  record.network->state().forget(nullptr);
}

const char* ITensor::getDimensionName(int32_t index) const noexcept {
  const bool is_named = index >= 0 && index < Dims::MAX_DIMS && !record.dim_names[index].empty();
  return is_named ? record.dim_names[index].c_str() : nullptr;
}

void ITensor::setDimensionName(int32_t index, const char* name) noexcept {
  if (!isNetworkInput() || index < 0 || index >= std::min(record.dims.nbDims, +Dims::MAX_DIMS)) {
    return record.network->report(
        Level::kERROR,
        fmt::format("setDimensionName: \"{}\" is not a network input with an axis {}", getName(), index));
  }
  record.dim_names[index] = name != nullptr ? name : "";
  record.network->state().forget(nullptr);
}

bool ITensor::isNetworkOutput() const noexcept {
  const std::vector<ITensor*>& outputs = record.network->state().outputs;
  return std::find(outputs.begin(), outputs.end(), this) != outputs.end();
}

bool ITensor::isShapeTensor() const noexcept {
  auto& known = record.network->state().known_shape_tensors;
  if (!known) known = shape_tensors(*record.network);
  return known->contains(this);
}

bool ITensor::getBroadcastAcrossBatch() const noexcept {
  return record.network->hasImplicitBatchDimension() && !isNetworkInput() &&
         record.producer->getType() == LayerType::kCONSTANT;
}

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return guarded(*record.network, "setDynamicRange", false, [&] {
    if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
      fail("the range of \"{}\" is from {} to {}, but must be finite and in order", getName(), min, max);
    }
    record.has_range = true;
    record.range_min = min;
    record.range_max = max;
    if (isNetworkInput() || is_scaled_cast(*this)) record.network->state().forget(record.producer);
    return true;
  });
}

void ITensor::resetDynamicRange() noexcept {
  if (isNetworkInput() || is_scaled_cast(*this)) record.network->state().forget(record.producer);
  record.has_range = false;
}

ILayer::~ILayer() = default;

void ILayer::edited() noexcept {
  if (record.parsed) record.parsed->edited = true;
  if (record.network != nullptr) record.network->state().forget(this);
}

void ILayer::setInput(int32_t index, ITensor& tensor) noexcept {
  guarded(*record.network, "setInput", false, [&] {
    constexpr int32_t kMostOptionalInputs = 6;
    if (index < 0 || index >= std::max<int64_t>(record.first_inputs, record.parsed ? 0 : kMostOptionalInputs)) {
      fail("layer \"{}\" has no input {}", getName(), index);
    }
    if (tensor.record.network != record.network) fail("\"{}\" belongs to another network", tensor.getName());
    record.inputs.resize(std::max(getNbInputs(), index + 1));
    record.inputs[index] = &tensor;
    record.network->state().forget(this);
    return true;
  });
}

void ILayer::dropInput(size_t index) noexcept {
  if (index >= record.inputs.size()) return;
  record.inputs[index] = nullptr;
  while (!record.inputs.empty() && record.inputs.back() == nullptr) record.inputs.pop_back();
}

Weights ILayer::replacingInput(size_t index, const Weights& weights) noexcept {
  // Empty weights make way for a tensor. But a parsed layer's bias is a tensor already, so they remove that.
  constexpr size_t kBias = 2;
  if (weights.count > 0 || (record.parsed && index == kBias)) dropInput(index);
  return weights;
}

DataType ILayer::getOutputType(int32_t index) const noexcept {
  const ITensor* output = getOutput(index);
  return output == nullptr        ? DataType::kFLOAT
         : outputTypeIsSet(index) ? output->record.layer_type.type
                                  : output->getType();
}

void ILayer::requestOutputType(int32_t index, TypeRequest request) noexcept {
  if (getOutput(index) == nullptr) {
    return record.network->report(Level::kERROR, fmt::format("layer \"{}\" has no output {}", getName(), index));
  }
  TensorRecord& output = getOutput(index)->record;
  const TypeRequest earlier = std::exchange(output.layer_type, request);
  if (earlier.is_set && has_type_field(*this, earlier.type)) exchange_type_field(*this, index, output.former_type);
  if (request.is_set && has_type_field(*this, request.type))
    output.former_type = exchange_type_field(*this, index, request.type);
  // Programs set every layer's precision in turn, which must not cost a new preview each time.
  const auto may_convert = [](TypeRequest r) { return r.is_set && !is_precision(r.type); };
  if (getType() == LayerType::kIDENTITY || may_convert(earlier) || may_convert(request))
    record.network->state().forget(this);
}

int32_t DefaultAxis::orDefault(const ILayer& layer) const noexcept {
  return mIsSet ? mAxis : std::max(layer.getInput(0)->getDimensions().nbDims - 3, 0);
}

float IActivationLayer::usual(int parameter) const noexcept {
  const auto one_of = [&](float alpha, float beta) { return parameter == 0 ? alpha : beta; };
  switch (getActivationType()) {
    // clang-format off
    using enum ActivationType;
    case kLEAKY_RELU: return one_of(0.01F, 0);
    case kELU: case kTHRESHOLDED_RELU: return one_of(1, 0);
    case kSELU: return one_of(1.67326319F, 1.05070102F);
    case kSOFTPLUS: case kSCALED_TANH: return 1;
    case kCLIP: return one_of(std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
    case kHARD_SIGMOID: return one_of(0.2F, 0.5F);
    default: return 0;
      // clang-format on
  }
}

void IResizeLayer::setTarget(const Dims& dims, std::vector<float> scales) noexcept {
  if (getInput(1) != nullptr) {
    const std::string message = fmt::format("layer \"{}\" takes its shape from input 1, so none can be set", getName());
    return record.network->report(Level::kERROR, message);
  }
  mDims = dims;
  mScales = std::move(scales);
}

int32_t IResizeLayer::getScales(int32_t size, float* scales) const noexcept {
  if (mScales.empty() || (scales != nullptr && size < std::ssize(mScales))) return -1;
  if (scales != nullptr) std::copy(mScales.begin(), mScales.end(), scales);
  return static_cast<int32_t>(mScales.size());
}

}  // namespace nvinfer1
