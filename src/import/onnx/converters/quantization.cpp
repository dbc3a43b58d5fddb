// Quantised values and the integer products. Products accumulate exactly, in int32.
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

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
  if (type.packed_bits == 0) return cast_to(value, type, saturate);
  const int64_t span = int64_t{1} << type.packed_bits, lowest = type.dtype == DType::i8 ? -span / 2 : 0;
  return {clamp(value, lowest, lowest + span - 1).cast(type.dtype), type.packed_bits};
}

Results quantize_linear(Call& c) {
  const int64_t asked = c.integer("output_dtype", 0), precision = c.integer("precision", 0);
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

Results dequantize_linear(Call& c) {
  const int64_t asked = c.integer("output_dtype", 0);
  const DType dtype = asked != 0 ? plain_type(asked) : c[1].dtype(), wide = widened(dtype);
  Array steps = c[0].cast(wide);
  if (c.has(2)) steps = steps - spread_over(c, c[2], c[0]).cast(wide);
  return (steps * spread_over(c, c[1], c[0]).cast(wide)).cast(dtype);
}

Results dynamic_quantize_linear(Call& c) {
  const Array x = c[0];
  const Ints all = axis_range(0, x.rank());
  const Array low = minimum(x.smallest(all).reshape({}), 0), high = maximum(x.largest(all).reshape({}), 0);
  const Array scale = where(equal(low, high), 1, (high - low) / 255).stored();
  const Item zero_point = quantized(-low / scale, {}, {DType::u8});
  return Items{quantized(x / scale, zero_point.arrays[0], {DType::u8}), scale, zero_point};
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

Factor read_factor(Call& c, size_t input, size_t zero_point, int64_t axis) {
  if (!c.has(zero_point)) return {c[input]};
  if (const std::optional<Tensor> known = c.b.evaluate(c[zero_point].value())) {
    if (to_doubles(*known) == std::vector<double>(known->size())) return {c[input]};
  }
  return {c[input], laid_along(c[zero_point], c[input], axis)};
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
  if (!x.is_bytes() || !w.is_bytes() || w.zero_point || (x.zero_point && x.zero_point.rank() != 0))
    return convolve(c, x.centred(), w.centred());
  const Array product = convolve(c, x.values, w.values, x.zero_point);
  return x.zero_point ? product - x.offset() * w.centred().sum(axis_range(1, w.values.rank())).flatten() : product;
}

Item requantized(Call& c, const Array& product, const Array& input_scale, const Array& weight_scale) {
  const Array factor = (input_scale * weight_scale / c.scalar(6)).wide().cast(DType::f64);
  return quantized(product.cast(DType::f64) * factor, c.scalar(7), {c[7].dtype()});
}

Results matmul_integer(Call& c) { return integer_matmul(read_factor(c, 0, 2, -2), read_factor(c, 1, 3, -1)); }
Results conv_integer(Call& c) {
  return integer_conv(c, read_factor(c, 0, 2, 1), read_factor(c, 1, 3, 0)).channels_first();
}

Results qlinear_matmul(Call& c) {
  const Array product = integer_matmul(read_factor(c, 0, 2, -2), read_factor(c, 3, 5, -1));
  return Items{requantized(c, product, laid_along(c[1], product, -2), laid_along(c[4], product, -1))};
}

Results qlinear_conv(Call& c) {
  const Array product = biased(integer_conv(c, read_factor(c, 0, 2, 1), read_factor(c, 3, 5, 0)), c.optional(8));
  return requantized(c, product, c.scalar(1), laid_along(c[4], product, -1)).arrays[0].channels_first();
}

constexpr Entry kTable[] = {
    {"ConvInteger", conv_integer},
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", qlinear_conv},
    {"QLinearMatMul", qlinear_matmul},
    {"QuantizeLinear", quantize_linear},
    {"com.microsoft.DequantizeLinear", dequantize_linear},
    {"com.microsoft.QuantizeLinear", quantize_linear},
};

}  // namespace

Table quantization_table() { return kTable; }

}  // namespace camshaft::core::onnx
