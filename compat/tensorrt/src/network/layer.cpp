// Editing a layer.
#include <algorithm>
#include <limits>
#include <utility>

#include "network/network_state.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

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

}  // namespace
}  // namespace camshaft::trt

namespace nvinfer1 {

ILayer::~ILayer() = default;

void ILayer::edited() noexcept {
  if (record.parsed) record.parsed->edited = true;
  if (record.network != nullptr) record.network->state().forget(this);
}

bool ILayer::setOptionalInput(int32_t index, ITensor* tensor) noexcept {
  return succeeds(*record.network, "setInput", [&] {
    constexpr int32_t kMostOptionalInputs = 7;
    if (index < 0 || index >= std::max<int64_t>(record.first_inputs, record.parsed ? 0 : kMostOptionalInputs)) {
      fail("layer \"{}\" has no input {}", getName(), index);
    }
    if (tensor != nullptr && tensor->record.network != record.network)
      fail("\"{}\" belongs to another network", tensor->getName());
    record.inputs.resize(std::max(getNbInputs(), index + 1));
    record.inputs[index] = tensor;
    if (tensor == nullptr) dropInput(index);
    record.network->state().forget(this);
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

double IFillLayer::exactly(int64_t value) noexcept {
  mIsInt64 = true;
  const auto real = static_cast<double>(value);
  if (static_cast<long double>(value) != real)
    record.network->report(Level::kERROR,
                           fmt::format("layer \"{}\" cannot hold {} exactly. Give it as an input", getName(), value));
  return real;
}

int32_t IRNNv2Layer::getDataLength() const noexcept {
  const Dims dims = getInput(0)->getDimensions();
  return dims.nbDims > 0 ? static_cast<int32_t>(dims.d[dims.nbDims - 1]) : -1;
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
