// Tensors, and what all layers share. Both belong to their network.
#pragma once

#include "camshaft_trt/types.h"

namespace nvinfer1 {
class ILayer;
class INetworkDefinition;
class ITensor;
}  // namespace nvinfer1

namespace camshaft {
namespace trt {

struct ParsedNode;

/// A type that the caller may have asked for.
struct TypeRequest {
  bool is_set;
  nvinfer1::DataType type;
};

struct TensorRecord {
  nvinfer1::INetworkDefinition* network = nullptr;
  /// Null for a network input.
  nvinfer1::ILayer* producer = nullptr;
  std::string name;
  /// Of a network input.
  nvinfer1::Dims dims{};
  std::string dim_names[nvinfer1::Dims::MAX_DIMS];
  /// Its type as a network input or output, and the one that its layer was told to give.
  TypeRequest io_type{}, layer_type{};
  /// What its layer gave before `layer_type` was set, if that layer's type is one of its fields.
  nvinfer1::DataType former_type{};
  /// The build checks these two, since it can grant neither.
  bool asks_for_host = false, asks_for_broadcast = false;
  bool is_debug = false, is_shape_output = false;
  bool has_range = false;
  float range_min = 0, range_max = 0;
};

struct LayerRecord {
  nvinfer1::INetworkDefinition* network = nullptr;
  nvinfer1::LayerType type{};
  std::string name, metadata;
  std::vector<nvinfer1::ITensor*> inputs, outputs;
  /// How many inputs it was added with.
  size_t first_inputs = 0;
  TypeRequest precision{};
  /// The ONNX node or weight that gives this layer its meaning, if the parser made it.
  std::shared_ptr<ParsedNode> parsed;
};

}  // namespace trt
}  // namespace camshaft

namespace nvinfer1 {

class TENSORRTAPI ITensor {
 public:
  char const* getName() const noexcept { return record.name.c_str(); }
  void setName(char const* name) noexcept { record.name = name != nullptr ? name : ""; }
  /// Right for the layers as they now are.
  Dims getDimensions() const noexcept;
  void setDimensions(Dims const& dims) noexcept;
  DataType getType() const noexcept;
  void setType(DataType type) noexcept;
  char const* getDimensionName(int32_t index) const noexcept;
  void setDimensionName(int32_t index, char const* name) noexcept;

  bool isNetworkInput() const noexcept { return record.producer == nullptr; }
  bool isNetworkOutput() const noexcept;
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept { return isNetworkOutput() || !isShapeTensor(); }
  TensorLocation getLocation() const noexcept {
    return isNetworkInput() && isShapeTensor() ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  /// Shape tensors are on the host and all others on the device. Asking for another on the host fails the build.
  void setLocation(TensorLocation location) noexcept { record.asks_for_host = location == TensorLocation::kHOST; }
  /// Whether one value serves all the items of an implicit batch. Asking that of an input fails the build.
  bool getBroadcastAcrossBatch() const noexcept;
  void setBroadcastAcrossBatch(bool broadcast) noexcept { record.asks_for_broadcast = broadcast; }
  TensorFormats getAllowedFormats() const noexcept { return mFormats; }
  void setAllowedFormats(TensorFormats formats) noexcept { mFormats = formats; }

  bool setDynamicRange(float min, float max) noexcept;
  bool dynamicRangeIsSet() const noexcept { return record.has_range; }
  void resetDynamicRange() noexcept;
  float getDynamicRangeMin() const noexcept { return record.range_min; }
  float getDynamicRangeMax() const noexcept { return record.range_max; }

  camshaft::trt::TensorRecord record;

 private:
  TensorFormats mFormats = camshaft::trt::bit(TensorFormat::kLINEAR);
};

/// A record that may be edited until the build, and need not be valid before then.
class TENSORRTAPI ILayer {
 public:
  virtual ~ILayer();

  LayerType getType() const noexcept { return record.type; }
  char const* getName() const noexcept { return record.name.c_str(); }
  void setName(char const* name) noexcept { record.name = name != nullptr ? name : ""; }
  char const* getMetadata() const noexcept { return record.metadata.c_str(); }
  void setMetadata(char const* text) noexcept { record.metadata = text != nullptr ? text : ""; }

  int32_t getNbInputs() const noexcept { return static_cast<int32_t>(record.inputs.size()); }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(record.outputs.size()); }
  ITensor* getInput(int32_t i) const noexcept { return i >= 0 && i < getNbInputs() ? record.inputs[i] : nullptr; }
  ITensor* getOutput(int32_t i) const noexcept { return i >= 0 && i < getNbOutputs() ? record.outputs[i] : nullptr; }
  void setInput(int32_t index, ITensor& tensor) noexcept { setOptionalInput(index, &tensor); }

  DataType getPrecision() const noexcept { return record.precision.type; }
  void setPrecision(DataType type) noexcept { record.precision = {true, type}; }
  bool precisionIsSet() const noexcept { return record.precision.is_set; }
  void resetPrecision() noexcept { record.precision = {}; }
  DataType getOutputType(int32_t index) const noexcept;
  void setOutputType(int32_t index, DataType type) noexcept { requestOutputType(index, {true, type}); }
  bool outputTypeIsSet(int32_t i) const noexcept {
    return getOutput(i) != nullptr && getOutput(i)->record.layer_type.is_set;
  }
  void resetOutputType(int32_t index) noexcept { requestOutputType(index, {}); }

  camshaft::trt::LayerRecord record;

 protected:
  static Dims noDims() noexcept { return Dims{-1, {}}; }
  void edited() noexcept;
  /// Null drops it.
  bool setOptionalInput(int32_t index, ITensor* tensor) noexcept;
  /// Drops the optional input that a static value replaces, and returns the value.
  template <class Value>
  Value replacingInput(size_t index, Value const& value) noexcept {
    dropInput(index);
    return value;
  }
  Weights replacingInput(size_t index, Weights const& weights) noexcept;

 private:
  void dropInput(size_t index) noexcept;
  void requestOutputType(int32_t index, camshaft::trt::TypeRequest request) noexcept;
};

}  // namespace nvinfer1
