// Finding the tensors whose values decide shapes.
#include <algorithm>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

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

bool is_small(const ITensor& tensor, bool may_be_real) try {
  const TensorInfo info = info_of(tensor);
  const int64_t count = volume(info.shape);
  return (may_be_real || !is_float(info.dtype)) && info.shape.size() <= 1 && count >= 0 &&
         count <= (may_be_real ? 2 : 1) * Dims::MAX_DIMS;
} catch (const Error&) {
  return false;
}

std::set<const ITensor*> deciding_tensors(const INetworkDefinition& network, bool may_be_real) {
  std::vector<const ITensor*> pending;
  for (const auto& layer : network.state().layers) {
    const uint32_t mask = shape_inputs_of(*layer);
    for (int32_t i = 0; i < 32 && mask >> i != 0; ++i) {
      if ((mask >> i & 1) != 0) pending.push_back(layer->getInput(i));
    }
  }
  for (const ITensor* output : network.state().outputs) {
    if (output->record.is_shape_output) pending.push_back(output);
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

std::set<const ITensor*> shape_tensors(const INetworkDefinition& network) { return deciding_tensors(network, false); }
std::set<const ITensor*> structural_tensors(const INetworkDefinition& network) {
  return deciding_tensors(network, true);
}

}  // namespace camshaft::trt
