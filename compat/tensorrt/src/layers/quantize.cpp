// Quantising and its inverse. The values of INT4, FP4 and E8M0 tensors travel in INT8, FP8 and FP32.
#include <algorithm>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

/// The axis and length of the layer's blocks, if it has a block shape.
std::optional<std::pair<int64_t, int64_t>> block_of(const LayerContext& s, const QuantizingLayer& layer) {
  const Ints shape = to_ints(layer.getBlockShape());
  if (shape.empty()) return std::nullopt;
  const auto is_long = [](int64_t size) { return size != 1; };
  if (std::ssize(shape) != s.rank(s[0]) || std::count_if(shape.begin(), shape.end(), is_long) > 1)
    fail("its block shape is {}, but must have its input's rank, and be 1 on all axes but one", to_text(shape));
  const int64_t axis = std::find_if(shape.begin(), shape.end() - 1, is_long) - shape.begin();
  return std::pair(axis, shape[axis] < 0 ? s.dims(s[0])[axis] : shape[axis]);
}

/// ONNX's attributes for a scale that is one number, a vector along an axis, or a number for each block.
Attributes granularity(const LayerContext& s, const QuantizingLayer& layer, Value& scale) {
  s.require_explicit_batch();
  const Ints dims = s.dims(s[0]), scales = s.dims(scale);
  if (volume(scales) == 1) {
    scale = s.reshape(scale, Ints{});
    return {};
  }
  if (const auto block = block_of(s, layer)) return {{"axis", block->first}, {"block_size", block->second}};
  if (scales.size() == 1) {
    if (layer.getAxis() < 0 && dims.size() > 1) fail("it has {} scales, so its axis must be set", scales[0]);
    return {{"axis", s.axis(s[0], layer.getAxis())}};
  }
  if (scales.size() != dims.size()) fail("scales of shape {} do not fit {}", to_text(scales), to_text(dims));
  const int64_t axis = std::min<int64_t>(std::mismatch(dims.begin(), dims.end(), scales.begin()).first - dims.begin(),
                                         std::ssize(dims) - 1);
  if (dims[axis] <= 0 || scales[axis] <= 0) fail("the axis of its blocks must have a static size");
  return {{"axis", axis}, {"block_size", (dims[axis] + scales[axis] - 1) / scales[axis]}};
}

Value zero_point(const LayerContext& s, Value scale, DType dtype) {
  if (s.has(2)) return s.cast(s.reshape(s[2], s.shape(scale)), dtype);
  return s.op("Expand", {s.graph.scalar(dtype, 0), s.shape(scale)});
}

}  // namespace

Values lower(const LayerContext& s, const IQuantizeLayer& layer) {
  Value scale = s.cast(s[1], s.dtype(s[0]));
  Attributes attributes = granularity(s, layer, scale);
  const DataType type = layer.getToType();
  if (type == DataType::kFP4) {
    attributes["output_dtype"] = onnx_type_number(type);
    return {s.op("QuantizeLinear", {s[0], scale}, attributes)};
  }
  const DType stored = type == DataType::kINT4 ? DType::i8 : to_dtype(type);
  const Value y = s.op("QuantizeLinear", {s[0], scale, zero_point(s, scale, stored)}, attributes);
  return {type == DataType::kINT4 ? s.op("Clip", {y, s.like(y, -8), s.like(y, 7)}) : y};
}

Values lower(const LayerContext& s, const IDequantizeLayer& layer) {
  Value scale = s.cast(s[1], to_dtype(layer.getToType()));
  const Attributes attributes = granularity(s, layer, scale);
  // An INT8 tensor with a dynamic range reaches layers as real numbers, but this one reads its steps.
  const ITensor& input = *layer.getInput(0);
  const bool is_scaled = is_float(s.dtype(s[0])) && input.getType() == DataType::kINT8;
  const Value x = is_scaled ? store(s, s[0], {DType::i8, TensorFormat::kLINEAR, scale_of(input)}) : s[0];
  return {s.op("DequantizeLinear", {x, scale, zero_point(s, scale, s.dtype(x))}, attributes)};
}

Values lower(const LayerContext& s, const IDynamicQuantizeLayer& layer) {
  s.require_explicit_batch();
  const DataType type = layer.getToType();
  if (type != DataType::kFP4 && type != DataType::kFP8) fail("it gives FP4 or FP8, not {}", name_of_enum(type));
  const auto [axis, block] =
      block_of(s, layer).value_or(std::pair(s.axis(s[0], layer.getAxis()), layer.getBlockSize()));
  const Attributes attributes = {{"axis", axis},
                                 {"block_size", block},
                                 {"output_dtype", onnx_type_number(type)},
                                 {"scale_type", onnx_type_number(layer.getScaleType())}};
  return s.ops("TRT_FP4DynamicQuantize", {s[0], s.optional(1)}, attributes, 2);
}

}  // namespace camshaft::trt
