// ModelOpt's NVFP4 and MXFP8, in which each block of values has a scale of its own.
#include <cmath>
#include <numbers>

#include "import/onnx/converters/powers.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

// By `TensorProto.DataType`.
constexpr int64_t kFloat8 = 17, kFloat4 = 23, kPowerOfTwo = 24;
constexpr double kLargestFloat8 = 448, kLargestFloat4 = 6;
constexpr int kExponentBias = 127;

/// The steps and the scales. A value stands for its step times its block's scale times `outer`.
Arrays quantize_blocks(Call& c, const Array& outer, int64_t type, int64_t scale_type) {
  if (type != kFloat4 && type != kFloat8) fail("output_dtype must be FP4 or FP8, but is {}", type);
  const Array x = c[0].cast(DType::f32);
  const int64_t axis = x.axis(c.integer("axis", -1)), block = c.positive("block_size");
  const Dim count = floor_div(x.size(axis), block);
  c.b.require(is_equal(count * block, x.size(axis)), "the blocked size, {}, must be a multiple of the block size, {}",
              {x.size(axis), block});
  const Array blocks = x.regroup(axis, axis + 1, {count, block});
  const Array reach = outer * (type == kFloat4 ? kLargestFloat4 : kLargestFloat8);
  const Array scales = cast_to(abs(blocks).largest({axis + 1}) / reach, element_type(scale_type)).arrays[0].stored();
  const Array step = scales.cast(DType::f32) * outer;
  const Array steps = cast_to(where(equal(step, 0), 0, blocks / step), element_type(type)).arrays[0];
  return {steps.reshape(x.shape()), scales.squeeze({axis + 1})};
}

Results quantize_dynamically(Call& c) {
  const Array outer = c.has(1) ? c.scalar(1).cast(DType::f32) : full(c.b, DType::f32, {}, 1);
  return quantize_blocks(c, outer, c.integer("output_dtype", kFloat4), c.integer("scale_type", kFloat8));
}

/// ModelOpt marks a weight so until it has packed it. The outer scale takes the largest value to the top of both types.
Results round_to_fp4(Call& c) {
  const Array top = abs(c[0].cast(DType::f32)).largest(axis_range(0, c[0].rank())).reshape({});
  const Array outer = where(equal(top, 0), 1, top / (kLargestFloat4 * kLargestFloat8));
  const Arrays parts = quantize_blocks(c, outer, kFloat4, kFloat8);
  const Array scales = parts[1].cast(DType::f32) * outer;
  const AttributeProto axis{.name = "axis", .integers = {c.integer("axis", -1)}};
  return convert_as(c, "DequantizeLinear", {parts[0], scales}, {axis})[0].cast(c[0].dtype());
}

/// MXFP8's scales travel as uint8, which holds their FP32 exponent bits.
Results quantize_mx_dynamically(Call& c) {
  const Arrays parts =
      quantize_blocks(c, full(c.b, DType::f32, {}, 1), c.integer("output_dtype", kFloat8), kPowerOfTwo);
  const Array exponents = (log(parts[1]) * std::numbers::log2e).apply(Opcode::round) + kExponentBias;
  return Arrays{parts[0], maximum(exponents, 0).cast(DType::u8)};
}

Array mx_scales(const Array& given) {
  if (given.dtype() != DType::u8) return given;
  return where(equal(given, 255), NAN, power_of_two(given.cast(DType::f32) - kExponentBias));
}

Results quantize_mx(Call& c) {
  const AttributeProto type{.name = "output_dtype", .integers = {c.integer("output_dtype", kFloat8)}};
  return convert_as(c, "QuantizeLinear", {c[0], mx_scales(c[1])}, {type});
}

Results dequantize_mx(Call& c) { return convert_as(c, "DequantizeLinear", {c[0], mx_scales(c[1])}); }

constexpr Entry kTable[] = {
    {"TRT_FP4DynamicQuantize", quantize_dynamically}, {"TRT_FP4QDQ", round_to_fp4},
    {"TRT_MXFP8DequantizeLinear", dequantize_mx},     {"TRT_MXFP8DynamicQuantize", quantize_mx_dynamically},
    {"TRT_MXFP8QuantizeLinear", quantize_mx},
};

}  // namespace

Table block_scaled_table() { return kTable; }

}  // namespace camshaft::core::onnx
