// Quantising and its inverse. The values of INT4, FP4 and E8M0 tensors travel in INT8, FP8 and FP32.
#include <algorithm>
#include <numbers>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

constexpr double kLargestFp4 = 6, kLargestFp8 = 448;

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

Value clipped(const LayerContext& s, Value x, double least, double most) {
  return s.op("Clip", {x, s.like(x, least), s.like(x, most)});
}

/// FP4 has steps of a half below 2, of one below 4, and then of two.
Value rounded_to_fp4(const LayerContext& s, Value x) {
  x = clipped(s, x, -kLargestFp4, kLargestFp4);
  const auto below = [&](double limit, double step, Value otherwise) {
    return s.op("Where", {s.op("Less", {s.op("Abs", {x}), s.like(x, limit)}), s.like(x, step), otherwise});
  };
  const Value step = below(2, 0.5, below(4, 1, s.like(x, 2)));
  return s.cast(s.op("Mul", {s.op("Round", {s.op("Div", {x, step})}), step}), DType::f8e4m3);
}

Value next_power_of_two(const LayerContext& s, Value x) {
  x = clipped(s, x, 0x1p-126, 0x1p127);
  const Value exponent = s.op("Round", {s.op("Mul", {s.op("Log", {x}), s.like(x, std::numbers::log2e)})});
  // Rounding to BF16 takes out any error in the power's last bits.
  const Value near = s.cast(s.cast(s.op("Pow", {s.like(x, 2), exponent}), DType::bf16), DType::f32);
  return s.op("Where", {s.op("Less", {near, x}), s.op("Add", {near, near}), near});
}

Value rounded_to(const LayerContext& s, Value x, DataType type) {
  if (type == DataType::kFP4) return rounded_to_fp4(s, x);
  if (type == DataType::kE8M0) return next_power_of_two(s, x);
  return s.cast(type == DataType::kFP8 ? clipped(s, x, -kLargestFp8, kLargestFp8) : x, to_dtype(type));
}

}  // namespace

Values lower(const LayerContext& s, const IQuantizeLayer& layer) {
  Value scale = s.cast(s[1], s.dtype(s[0]));
  const Attributes attributes = granularity(s, layer, scale);
  const DataType type = layer.getToType();
  if (type == DataType::kFP4) {
    const Value ones = s.op("Expand", {s.graph.scalar(DType::i8, 1), s.shape(s[0])});
    return {rounded_to_fp4(s, s.op("Div", {s[0], s.op("DequantizeLinear", {ones, scale}, attributes)}))};
  }
  const DType stored = type == DataType::kINT4 ? DType::i8 : to_dtype(type);
  const Value y = s.op("QuantizeLinear", {s[0], scale, zero_point(s, scale, stored)}, attributes);
  return {type == DataType::kINT4 ? clipped(s, y, -8, 7) : y};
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
  const Value x = s.cast(s[0], DType::f32);
  const auto [axis, block] = block_of(s, layer).value_or(std::pair(s.axis(x, layer.getAxis()), layer.getBlockSize()));
  const int64_t length = s.dims(x)[axis];
  if (block < 1 || length < 0 || length % block != 0)
    fail("axis {} of {} must be a static multiple of the block size, {}", axis, to_text(s.dims(x)), block);
  const Value blocks =
      s.reshape(x, s.list({s.shape(x, 0, axis), s.ints({length / block, block}), s.shape(x, axis + 1, s.rank(x))}));
  const Value outer = s.has(1) ? s.reshape(s.cast(s[1], DType::f32), Ints{}) : s.like(x, 1);
  const Value largest = s.op("ReduceMax", {s.op("Abs", {blocks}), s.ints({axis + 1})});
  const Value reach = s.op("Mul", {outer, s.like(x, type == DataType::kFP4 ? kLargestFp4 : kLargestFp8)});
  const Value scales = rounded_to(s, s.op("Div", {largest, reach}), layer.getScaleType());
  const Value step = s.op("Mul", {s.cast(scales, DType::f32), outer}), zero = s.like(x, 0);
  const Value scaled = s.op("Where", {s.op("Equal", {step, zero}), zero, s.op("Div", {blocks, step})});
  return {s.reshape(rounded_to(s, scaled, type), s.shape(x)), s.squeeze(scales, {axis + 1})};
}

}  // namespace camshaft::trt
