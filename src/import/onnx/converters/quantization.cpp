// Quantised values and the integer products. Products accumulate exactly, in int32.
#include "import/onnx/converters/quantization.h"

#include "import/onnx/converters/packed_weights.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

/// A scale or zero point that is one for all, one for each position of an axis, or one for each block along it.
Array spread_over(Call& c, const Array& parameter, const Array& x) {
  const int64_t axis = c.integer("axis", 1), block = c.integer("block_size", 0);
  if (parameter.count() == 1) return parameter.reshape({});
  if (block == 0) return parameter.require_rank("a scale or zero point", 1).along(axis, x.rank()).fit(x.shape());
  require_equal(c.b, parameter.require_rank("a blocked scale or zero point", x.rank()).size(axis),
                ceil_div(x.size(axis), Dim(c.positive("block_size"))), "the number of blocks");
  return repeat_each(parameter, axis, block).slice(axis, 0, x.size(axis)).fit(x.shape());
}

/// Rounds `steps`, adds the zero point if there is one, and saturates.
Item quantized(const Array& steps, const Array& zero_point, const ElementType& type, bool saturate = true) {
  Array value = is_float(type.dtype) ? steps.wide() : steps.wide().apply(Opcode::round);
  if (zero_point && !is_float(type.dtype)) value = value + zero_point.cast(value.dtype());
  if (type.packed_bits == 0 || is_float(type.dtype)) return cast_to(value, type, saturate);
  const int64_t span = int64_t{1} << type.packed_bits, lowest = type.dtype == DType::i8 ? -span / 2 : 0;
  return {clamp(value, lowest, lowest + span - 1).cast(type.dtype), type.packed_bits};
}

/// `usual` is ONNX's number for the type that it gives when nothing names one.
template <int64_t usual = 0>
Results quantize_linear(Call& c) {
  const int64_t asked = c.integer("output_dtype", usual), precision = c.integer("precision", 0);
  const ElementType type = c.has(2)     ? ElementType{c[2].dtype(), c.item(2).packed_bits}
                           : asked != 0 ? element_type(asked)
                                        : ElementType{DType::u8};
  if (asked != 0 && element_type(asked).dtype != type.dtype)
    fail("output_dtype must be the zero point's type, {}", name_of(type.dtype));
  const DType dtype = precision != 0 ? plain_type(precision) : is_float(c[1].dtype()) ? c[1].dtype() : DType::f64;
  Array steps = c[0].cast(dtype) / spread_over(c, c[1], c[0]).cast(dtype);
  if (is_narrow_float(dtype)) steps = steps.wide().cast(dtype);
  return Items{quantized(steps, c.has(2) ? spread_over(c, c[2], c[0]) : Array(), type, c.flag("saturate", true))};
}

/// Constant steps stay packed. Twice an FP4 value is a small integer.
std::optional<Array> dequantize_weights(Call& c, int64_t axis, int64_t block, DType dtype) {
  if (c[0].dtype() != DType::f8e4m3 || c.item(0).packed_bits == 0 || c.has(2))
    return dequantize_blocks(c.item(0), c[1], c.optional(2), axis, block, dtype);
  return dequantize_blocks((c[0].wide() * 2).cast(DType::i8), c[1].cast(DType::f32) * 0.5, {}, axis, block, dtype);
}

Results dequantize_linear(Call& c) {
  const int64_t asked = c.integer("output_dtype", 0), block = c.integer("block_size", 0);
  const DType dtype = asked != 0 ? plain_type(asked) : c[1].dtype(), wide = widened(dtype);
  const Array x = c[0];
  const int64_t axis = block > 0 && x.rank() > 0 ? x.axis(c.integer("axis", x.rank() == 1 ? 0 : 1)) : -1;
  if (axis >= 0 && x.rank() > 1) {
    if (const auto packed = dequantize_weights(c, axis, block, dtype)) return *packed;
  }
  // Whole blocks get an axis of their own, so that their scales are not repeated in memory.
  const bool is_whole = axis >= 0 && c[1].rank() == x.rank() && c[1].size(axis) * block == x.size(axis);
  Array steps = (is_whole ? x.regroup(axis, axis + 1, {c[1].size(axis), block}) : x).cast(wide);
  const auto parameter = [&](size_t input) {
    return (is_whole ? c[input].unsqueeze({axis + 1}).fit(steps.shape()) : spread_over(c, c[input], x)).cast(wide);
  };
  if (c.has(2)) steps = steps - parameter(2);
  const Array y = (steps * parameter(1)).cast(dtype);
  return is_whole ? y.reshape(x.shape()) : y;
}

/// PyTorch had no 8-bit floats when this operator was made, so a folded weight holds their bits as uint8.
Results dequantize_fp8(Call& c) {
  const Array steps = c[0].dtype() == DType::u8 ? c[0].through(ops::BitCast{DType::f8e4m3}) : c[0];
  return convert_as(c, "DequantizeLinear", {steps, c[1], c.optional(2)});
}

Results dynamic_quantize_linear(Call& c) {
  const Quantized x = quantize_dynamically(c[0]);
  return Arrays{x.steps, x.scale, x.zero_point};
}

/// A parameter that is one for all, or a vector along an axis of `x`. One of higher rank is laid out already.
Array laid_along(const Array& parameter, const Array& x, int64_t axis) {
  if (parameter.count() == 1) return parameter.reshape({});
  return parameter.rank() == 1 ? parameter.along(axis, x.rank()) : parameter;
}

/// A quantised operand of a product.
struct Factor {
  Array values;
  /// Empty where it is known to be zero.
  Array zero_point;

  bool is_bytes() const { return values.dtype() == DType::i8 || values.dtype() == DType::u8; }
  DType wide() const { return is_float(values.dtype()) ? DType::f32 : DType::i32; }
  Array offset() const { return zero_point.cast(wide()); }
  Array centred() const { return zero_point ? values.cast(wide()) - offset() : values.cast(wide()); }
};

Factor factor_of(const Array& values, const Array& zero_point, int64_t axis) {
  if (!zero_point) return {values};
  if (const std::optional<Tensor> known = values.builder().evaluate(zero_point.value())) {
    if (to_doubles(*known) == std::vector<double>(known->size())) return {values};
  }
  return {values, laid_along(zero_point, values, axis)};
}

/// The quick kernels take signed weights, so unsigned ones move down by 128 along with their zero point.
Factor weights_of(const Array& values, const Array& zero_point, int64_t axis) {
  if (values.dtype() != DType::u8 || !values.builder().is_known(values.value()))
    return factor_of(values, zero_point, axis);
  const auto lowered = [](const Array& x) { return (x.cast(DType::i32) - 128).cast(DType::i8).stored(); };
  return factor_of(lowered(values), lowered(zero_point ? zero_point : full(values.builder(), DType::u8, {}, 0)), axis);
}

/// The product is of the bytes as they are, for which there are quick kernels, and is then corrected.
Array integer_matmul(const Factor& x, const Factor& y) {
  if (!x.is_bytes() || !y.is_bytes() || x.values.rank() < 2 || y.values.rank() < 2)
    return matmul(x.centred(), y.centred());
  Array product = matmul(x.values, y.values);
  if (x.zero_point) product = product - x.offset() * y.values.cast(DType::i32).sum({-2});
  if (y.zero_point) product = product - y.offset() * x.centred().sum({-1});
  return product;
}

Array integer_conv(Call& c, const Factor& x, const Factor& w) {
  if (!x.is_bytes() || !w.is_bytes() || (x.zero_point && x.zero_point.rank() != 0))
    return convolve(c, x.centred(), w.centred());
  Array product = convolve(c, x.values, w.values, x.zero_point);
  if (x.zero_point) product = product - x.offset() * w.centred().sum(axis_range(1, w.values.rank())).flatten();
  if (!w.zero_point) return product;
  // A filter of ones for each group gives the sums of its windows.
  const int64_t groups = c.positive("group", 1);
  Array ones = full(c.b, DType::i8, joined({groups}, w.values.sizes(1)), 1);
  // The quick kernels pack their weights, which must therefore be dense.
  if (const std::optional<Tensor> dense = c.b.evaluate(ones.value())) ones = constant(c.b, *dense);
  const Array sums = convolve(c, x.values, ones, x.zero_point);
  const Array each = groups == 1 ? sums : repeat_each(sums, -1, floor_div(w.values.size(0), groups));
  return product - w.offset().flatten() * each;
}

Results matmul_integer(Call& c) { return integer_product({c[0], {}, c.optional(2)}, {c[1], {}, c.optional(3)}); }
Results conv_integer(Call& c) {
  return integer_conv(c, factor_of(c[0], c.optional(2), 1), weights_of(c[1], c.optional(3), 0)).channels_first();
}

Results qlinear_matmul(Call& c) {
  const Array product = integer_product({c[0], {}, c.optional(2)}, {c[3], {}, c.optional(5)});
  const Array scale = laid_along(c[1], product, -2) * laid_along(c[4], product, -1);
  return requantize(product, scale / c.scalar(6), c.scalar(7));
}

Results qlinear_conv(Call& c) {
  const Array sums = integer_conv(c, factor_of(c[0], c.optional(2), 1), weights_of(c[3], c.optional(5), 0));
  const Array product = biased(sums, c.optional(8));
  const Array scale = c.scalar(1) * laid_along(c[4], product, -1);
  return requantize(product, scale / c.scalar(6), c.scalar(7)).channels_first();
}

constexpr int64_t kFloat8 = 17, kInt4 = 22;

constexpr Entry kTable[] = {
    {"ConvInteger", conv_integer},
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", qlinear_conv},
    {"QLinearMatMul", qlinear_matmul},
    {"QuantizeLinear", quantize_linear<>},
    {"TRT_FP8DequantizeLinear", dequantize_fp8},
    {"TRT_FP8QuantizeLinear", quantize_linear<kFloat8>},
    {"com.microsoft.DequantizeLinear", dequantize_linear},
    {"com.microsoft.QuantizeLinear", quantize_linear<>},
    {"trt.DequantizeLinear", dequantize_linear},
    {"trt.QuantizeLinear", quantize_linear<>},
    {"trt.TRT_FP8DequantizeLinear", dequantize_fp8},
    {"trt.TRT_FP8QuantizeLinear", quantize_linear<kFloat8>},
    {"trt.TRT_INT4DequantizeLinear", dequantize_linear},
    {"trt.TRT_INT4QuantizeLinear", quantize_linear<kInt4>},
};

}  // namespace

Quantized quantize_dynamically(const Array& x) {
  const Ints all = axis_range(0, x.rank());
  const Array low = minimum(x.smallest(all).reshape({}), 0), high = maximum(x.largest(all).reshape({}), 0);
  const Array scale = where(equal(low, high), 1, (high - low) / 255).stored();
  const Array zero_point = quantized(-low / scale, {}, {DType::u8}).arrays[0];
  return {quantized(x / scale, zero_point, {DType::u8}).arrays[0], scale, zero_point};
}

Array integer_product(const Quantized& x, const Quantized& weights) {
  return integer_matmul(factor_of(x.steps, x.zero_point, -2), weights_of(weights.steps, weights.zero_point, -1));
}

Array real_product(const Quantized& x, const Quantized& weights) {
  const Array product = integer_product(x, weights);
  const Array scale = laid_along(x.scale, product, -2).wide() * laid_along(weights.scale, product, -1).wide();
  return (product.cast(scale.dtype()) * scale).cast(x.scale.dtype());
}

Array requantize(const Array& sums, const Array& factor, const Array& zero_point) {
  return quantized(sums.cast(DType::f32) * factor.cast(DType::f32), zero_point, {zero_point.dtype()}).arrays[0];
}

Table quantization_table() { return kTable; }

}  // namespace camshaft::core::onnx
