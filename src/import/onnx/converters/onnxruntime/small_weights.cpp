// ONNX Runtime's products with weights in small floats, and its fusions around MatMulNBits.
#include "import/onnx/converters/onnxruntime/experts.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

// What the 16 codes stand for: in halves for E2M1, so that they stay small integers, and in bitsandbytes' two formats.
using Codes = std::array<double, 16>;
constexpr Codes kE2m1Halves = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
constexpr Codes kFloat4 = {0,    1. / 192,  2. / 3,  1,  1. / 3,  0.5,  1. / 6,  0.25,
                           -0.0, -1. / 192, -2. / 3, -1, -1. / 3, -0.5, -1. / 6, -0.25};
constexpr Codes kNormalFloat4 = {
    -1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
    0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};

/// Each byte of the last axis gives two values.
Array decoded(const Array& bytes, const Codes& codes, bool high_first) {
  const Array whole = bytes.cast(DType::i32), high = whole / 16, low = whole % 16;
  const Array nibbles = stack(high_first ? Arrays{high, low} : Arrays{low, high}, -1);
  const Array table = constant(bytes.builder(), tensor_of_doubles(DType::f32, {16}, {codes.begin(), codes.end()}));
  return table.take(nibbles.regroup(bytes.rank() - 1, nibbles.rank(), {2 * bytes.size(-1)}), 0);
}

/// The blocks run along the last axis.
Array scaled_by_blocks(Call& c, const Array& values, const Array& scales, int64_t block) {
  return convert_as(c, "DequantizeLinear", {values, scales.cast(DType::f32)},
                    {{.name = "axis", .integers = {-1}}, {.name = "block_size", .integers = {block}}})[0];
}

/// The weights are [columns, depth].
Array linear(const Array& x, const Array& weights, const Array& bias) {
  return biased(matmul(x, weights.cast(x.dtype()).move_axis(1, 0)), bias);
}

Results bitsandbytes(Call& c) {
  c.ignore("training_mode");
  const Shape shape = {c.positive("N"), c.positive("K")};
  const Array values = decoded(c[1].flatten(), c.flag("quant_type") ? kNormalFloat4 : kFloat4, true);
  const Array flat = scaled_by_blocks(c, values.slice(0, 0, element_count(shape)), c[2], c.positive("block_size"));
  return linear(c[0], c.flag("transB", true) ? flat.reshape(shape) : flat.reshape(shape).move_axis(1, 0), {});
}

Results fp4_weights(Call& c) {
  c.optional(4);  // The activations' scale serves only a kernel that quantises them.
  const Array scales = c[2].through(ops::BitCast{DType::f8e4m3}).cast(DType::f32) * c.scalar(3) * 0.5;
  const Array values = decoded(c[1].require_rank("B", 2), kE2m1Halves, false).cast(DType::i8);
  return linear(c[0], scaled_by_blocks(c, values, scales, c.positive("block_size", 16)), c.optional(5));
}

Results fp8_weights(Call& c) {
  Array x = c[0];
  if (c.has(3)) x = ((x.wide() / c.scalar(3)).cast(DType::f8e4m3).cast(DType::f32) * c.scalar(3)).cast(x.dtype());
  return linear(x, scaled_by_blocks(c, c[1].require_rank("B", 2), c[2], c.positive("block_size", 128)), c.optional(4));
}

Results gemm_float8(Call& c) {
  const auto real = [&](size_t input) {
    if (!c.has(input + 3)) return c[input].cast(DType::f32);
    return convert_as(c, "DequantizeLinear", {c[input], c.scalar(input + 3)})[0];
  };
  Array y = convert_as(c, "Gemm", {real(0), real(1), c.has(2) ? c[2].cast(DType::f32) : Array()})[0];
  const std::string_view activation = c.choice("activation", {"NONE", "RELU", "GELU"});
  if (activation != "NONE") y = y.apply(activation == "RELU" ? Opcode::relu : Opcode::gelu_tanh);
  return (c.has(5) ? y * c.scalar(5) : y).cast(plain_type(c.integer("dtype", 1)));
}

/// MatMulNBits with the weights at that input and their scales after it.
Array project(Call& c, const Array& x, size_t weights, const Array& bias, std::vector<AttributeProto> attributes) {
  const Arrays inputs = {x, c[weights], c[weights + 1], {}, {}, bias};
  return convert_as(c, "com.microsoft.MatMulNBits", inputs, std::move(attributes))[0];
}

/// The normalised input, and the sum of the input and its skip.
Arrays normalized(Call& c, double usual_epsilon) {
  const Array sum = biased(c[0], c.optional(1)).stored();
  const double epsilon = c.real("epsilon", usual_epsilon);
  return {c.has(2) ? layer_norm(sum, c[2], {}, -1, epsilon, false) : sum, sum};
}

Results gated_projection(Call& c) {
  const Arrays x = normalized(c, 1e-5F);
  c.choice("activation", {"silu"});
  const Array gate = project(c, x[0], 3, c.optional(5), {}), up = project(c, x[0], 6, c.optional(8), {});
  return Arrays{gate.apply(Opcode::silu) * up, x[1]};
}

Results qkv_projection(Call& c) {
  const Arrays x = normalized(c, 1e-6F);
  const auto part = [&](size_t weights, std::string_view columns) {
    return project(c, x[0], weights, c.optional(weights + 2), {{.name = "N", .integers = {c.positive(columns)}}});
  };
  return Arrays{part(3, "Nq"), part(6, "Nkv"), part(9, "Nkv"), x[1]};
}

Results adapted_projection(Call& c) {
  c.tensors(3);  // An empty adapter leaves them unused.
  const AttributeProto bits{.name = "bits", .integers = {c.positive("lora_bits", 8)}};
  const AttributeProto block{.name = "block_size", .integers = {c.positive("lora_block_size", 32)}};
  const Array y = project(c, c[0], 1, {}, {{.name = "block_size", .integers = {c.positive("block_size", 32)}}});
  if (!c.has_elements(3) || !c.has_elements(5)) return y;
  const Ints rank = {c.known_size(c[3].size(0), "the adapter's rank")};
  const Array down = project(c, c[0], 3, {}, {bits, block, {.name = "N", .integers = rank}});
  return y + project(c, down, 5, {}, {bits, block, {.name = "K", .integers = rank}});
}

constexpr Entry kTable[] = {
    {"com.microsoft.GemmFloat8", gemm_float8},
    {"com.microsoft.MatMulBlockQuantizedFp4Weight", fp4_weights},
    {"com.microsoft.MatMulBlockQuantizedFp8Weight", fp8_weights},
    {"com.microsoft.MatMulBnb4", bitsandbytes},
    {"com.microsoft.MatMulNBitsMlp", gated_projection},
    {"com.microsoft.MatMulNBitsQLoRA", adapted_projection},
    {"com.microsoft.MatMulNBitsQkv", qkv_projection},
    {"com.microsoft.QMoE", quantized_mixture_of_experts},
};

}  // namespace

Table small_weights_table() { return kTable; }

}  // namespace camshaft::core::onnx
