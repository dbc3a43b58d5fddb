// The operators that ONNX Runtime's quantisers write. Products are of the 8-bit steps. The rest dequantise, compute
// and quantise again, which fusion makes one step.
#include "import/onnx/converters/quantization.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// The real values of an input whose scale and zero point follow it.
Array real_input(Call& c, size_t input) {
  return convert_as(c, "DequantizeLinear", {c[input], c.scalar(input + 1), c.optional(input + 2)})[0];
}

/// Quantises by the scale at input `scale` and the zero point after it, which without one gives `dtype`.
Array quantized_output(Call& c, const Array& y, size_t scale, DType dtype) {
  const Array zero_point = c.has(scale + 1) ? c.scalar(scale + 1) : full(c.b, dtype, {}, 0);
  return convert_as(c, "QuantizeLinear", {y, c.scalar(scale), zero_point})[0];
}

/// The standard's operator that one is named after: Add for QLinearAdd.
std::string_view real_operator(const Call& c) { return c.type.substr(std::string_view("QLinear").size()); }

Results unary(Call& c) {
  const bool channels_last = c.flag("channels_last");
  const Array x = real_input(c, 0);
  const Array y = convert_as(c, real_operator(c), {channels_last ? x.channels_first() : x})[0];
  return quantized_output(c, channels_last ? y.channels_last() : y, 3, c[0].dtype());
}

Results binary(Call& c) {
  const Array y = convert_as(c, real_operator(c), {real_input(c, 0), real_input(c, 3)})[0];
  return quantized_output(c, y, 6, c[0].dtype());
}

Results choose(Call& c) {
  return quantized_output(c, where(c[0], real_input(c, 1), real_input(c, 4)), 7, c[1].dtype());
}

Results softmax(Call& c) {
  const Array x = real_input(c, 0);
  const bool takes_later_axes = c.integer("opset") < 13;
  const int64_t axis = x.axis(c.integer("axis", -1));
  const ops::Softmax op{axis_range(axis, takes_later_axes ? x.rank() : axis + 1)};
  return quantized_output(c, x.through(op), 3, c[0].dtype());
}

Results concatenate(Call& c) {
  Arrays parts;
  for (size_t i = 2; i < c.input_count(); i += 3)
    parts.push_back(quantized_output(c, real_input(c, i), 0, c[i].dtype()));
  return concat(parts, c.integer("axis"));
}

Results conv(Call& c) {
  const bool channels_last = c.flag("channels_last");
  Arrays inputs = {channels_last ? c[0].channels_first() : c[0]};
  for (size_t i = 1; i < 9; ++i) inputs.push_back(c.optional(i));
  const Array y = convert_as(c, "QLinearConv", inputs)[0];
  return channels_last ? y.channels_last() : y;
}

Results gemm(Call& c) {
  const auto operand = [&](size_t input, std::string_view transposed) {
    const Array x = c[input].require_rank("A and B", 2);
    return Quantized{c.flag(transposed) ? x.transpose({1, 0}) : x, {}, c.optional(input + 2)};
  };
  const Array sums = biased(integer_product(operand(0, "transA"), operand(3, "transB")), c.optional(6));
  const Array scale = scaled(c.scalar(1), c.real("alpha", 1)) * c[4].flatten();
  if (!c.has(7)) return sums.cast(scale.dtype()) * scale;
  return requantize(sums, scale / c.scalar(7), c.scalar(8));
}

Results dynamic_matmul(Call& c) {
  return biased(real_product(quantize_dynamically(c[0]), {c[1], c[2], c.optional(3)}), c.optional(4));
}

Results matmul_to_float(Call& c) {
  return biased(real_product({c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)}), c.optional(6));
}

/// Inputs 2 to 6 are quantised. Their scales are inputs 8 to 12, and their zero points 13 to 17.
Results embed_layer_norm(Call& c) {
  Arrays inputs = {c[0], c.optional(1)};
  for (size_t i = 2; i <= 6; ++i) {
    const Arrays parts = {c.optional(i), c.optional(i + 6), c.optional(i + 11)};
    inputs.push_back(c.has(i) ? convert_as(c, "DequantizeLinear", parts)[0] : Array());
  }
  inputs.push_back(c.optional(7));
  return convert_as(c, "com.microsoft.EmbedLayerNormalization", inputs);
}

constexpr Entry kTable[] = {
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_to_float},
    {"com.microsoft.QEmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.QGemm", gemm},
    {"com.microsoft.QLinearAdd", binary},
    {"com.microsoft.QLinearAveragePool", unary},
    {"com.microsoft.QLinearConcat", concatenate},
    {"com.microsoft.QLinearConv", conv},
    {"com.microsoft.QLinearGlobalAveragePool", unary},
    {"com.microsoft.QLinearLeakyRelu", unary},
    {"com.microsoft.QLinearMul", binary},
    {"com.microsoft.QLinearReduceMean", unary},
    {"com.microsoft.QLinearSigmoid", unary},
    {"com.microsoft.QLinearSoftmax", softmax},
    {"com.microsoft.QLinearWhere", choose},
};

}  // namespace

Table quantized_table() { return kTable; }

}  // namespace camshaft::core::onnx
