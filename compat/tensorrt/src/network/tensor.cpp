// A tensor's type and shape are worked out on demand, from its network's preview.
#include <algorithm>

#include "lowering/lowering.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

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

}  // namespace

TensorInfo info_of(const ITensor& tensor) {
  Lowering& preview = tensor.record.network->state().preview(*tensor.record.network);
  return preview.graph.info(preview.value(tensor));
}

bool is_scaled_cast(const ITensor& tensor) {
  const auto* cast = dynamic_cast<const ICastLayer*>(tensor.record.producer);
  return cast != nullptr && !cast->record.parsed && cast->getToType() == DataType::kINT8 && scale_of(tensor) > 0;
}

}  // namespace camshaft::trt

namespace nvinfer1 {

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
  return succeeds(*record.network, "setDynamicRange", [&] {
    if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
      fail("the range of \"{}\" is from {} to {}, but must be finite and in order", getName(), min, max);
    }
    record.has_range = true;
    record.range_min = min;
    record.range_max = max;
    if (isNetworkInput() || is_scaled_cast(*this)) record.network->state().forget(record.producer);
  });
}

void ITensor::resetDynamicRange() noexcept {
  if (isNetworkInput() || is_scaled_cast(*this)) record.network->state().forget(record.producer);
  record.has_range = false;
}

}  // namespace nvinfer1
