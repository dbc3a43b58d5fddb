// The fused operators that ONNX Runtime's optimisers write, taken apart again for our own passes.
#include "import/onnx/converters/onnxruntime/experts.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-12F;

template <Opcode opcode>
Results gelu_with_bias(Call& c) {
  return biased(c[0], c.optional(1)).stored().apply(opcode);
}

Results quick_gelu(Call& c) { return activate("Swish", c[0], c.real("alpha", 1.702F)); }

Results bias_split_gelu(Call& c) {
  const Array x = biased(c[0], c[1]);
  const Dim half = divide_evenly(c.b, x.size(-1), 2, "the hidden size");
  return x.slice(-1, 0, half) * x.slice(-1, half, half).apply(Opcode::gelu);
}

Results fused_matmul(Call& c) {
  const auto operand = [&](size_t input, std::string_view batch_flag, std::string_view flag) {
    const Array x = c.flag(batch_flag) ? c[input].move_axis(0, -2) : c[input];
    return c.flag(flag) && x.rank() > 1 ? x.move_axis(-1, -2) : x;
  };
  const Array y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  if (c.text("activation", "") != "Softmax") return fused_activation(c, scaled(y, c.real("alpha", 1)));
  return scaled(y, c.real("alpha", 1)).through(ops::Softmax{{y.axis(c.integer("activation_axis", -1))}});
}

template <bool center>
Results skip_layer_norm(Call& c) {
  const Array sum = biased(biased(c[0], c.optional(center ? 4 : 3)), c[1]).stored();
  const double epsilon = c.real("epsilon", kDefaultEpsilon);
  Arrays results = {layer_norm(sum, c[2], center ? c.optional(3) : Array(), -1, epsilon, center), {}, {}, sum};
  if (c.wants(1) || c.wants(2)) {
    const Array x = sum.cast(DType::f32), mean = x.mean({-1}), deviation = center ? x - mean : x;
    results[1] = center ? mean : full(c.b, DType::f32, mean.shape(), 0);
    results[2] = ((deviation * deviation).mean({-1}) + epsilon).apply(Opcode::rsqrt);
  }
  return results;
}

Results simplified_layer_norm(Call& c) {
  c.ignore("stash_type");  // Statistics are kept in FP32 at the least.
  return layer_norm(c[0], c[1], {}, c.integer("axis", -1), c.real("epsilon", 1e-5F), false);
}

Results embed_layer_norm(Call& c) {
  c.ignore("mask_index_type");  // It says whether the second output is used.
  const Array words = c[0].require_rank("input_ids", 2);
  Array sum = c[2].take(words, 0) + (c.has(8) ? c[3].take(c[8], 0) : c[3].slice(0, 0, words.size(1)));
  if (c.has(1) || c.has(4)) sum = sum + c[4].take(c[1], 0);
  const Array lengths =
      c.has(7) ? equal(c[7], 1).cast(DType::i32).sum({1}).squeeze({1}) : full(c.b, DType::i32, {words.size(0)}, 0);
  return Arrays{layer_norm(sum, c[5], c[6], -1, c.real("epsilon", kDefaultEpsilon)), lengths, sum};
}

Results fused_gemm(Call& c) { return fused_activation(c, convert_as(c, "Gemm", {c[0], c[1], c.optional(2)})[0]); }
Results gemm_fast_gelu(Call& c) { return biased(matmul(c[0], c[1]), c.optional(2)).stored().apply(Opcode::gelu_tanh); }
Results bias_add(Call& c) { return biased(c[0], c[1]).stored() + c[2]; }

Results fused_conv(Call& c) {
  const Array y = convert_as(c, "Conv", {c[0], c[1], c.optional(2)})[0];
  return fused_activation(c, biased(y, c.optional(3)));
}

Results nhwc_fused_conv(Call& c) {
  const Array y = biased(convolve(c, c[0].channels_first(), c[1]), c.optional(2));
  return fused_activation(c, biased(y, c.optional(3)));
}

/// Its weights are channels-last too.
Results nhwc_conv(Call& c) { return biased(convolve(c, c[0].channels_first(), c[1].channels_first()), c.optional(2)); }
Results nhwc_max_pool(Call& c) { return convert_as(c, "MaxPool", {c[0].channels_first()})[0].channels_last(); }

Results bias_softmax(Call& c) {
  c.ignore("is_inner_broadcast");  // The bias's shape says the same.
  const Array x = biased(c[0], c[1]);
  return x.through(ops::Softmax{axis_range(x.axis(c.integer("axis", 1)), x.rank())});
}

Results bias_dropout(Call& c) {
  Arrays results = convert_as(c, "Dropout", {biased(c[0], c[1]), c.optional(3), c.optional(4)});
  results[0] = biased(results[0], c.optional(2));
  return results;
}

/// With a skip, its second result is the sum that it normalises.
Results group_norm(Call& c) {
  const bool channels_last = c.flag("channels_last", true);
  const auto planar = [&](const Array& x) { return channels_last ? x.channels_first() : x; };
  const auto restored = [&](const Array& x) { return channels_last ? x.channels_last() : x; };
  Array sum = planar(c[0].require_rank("the input", 4));
  if (c.has(4)) sum = biased(sum, c[4].along(1, 4));
  if (c.has(3)) sum = biased(sum, c[3].rank() == 2 ? c[3].unsqueeze({2, 3}) : planar(c[3]));
  const AttributeProto groups{.name = "num_groups", .integers = {c.positive("groups")}};
  const Array y = convert_as(c, "GroupNormalization", {sum, c[1], c[2]}, {groups})[0];
  return Arrays{restored(c.flag("activation") ? y.apply(Opcode::silu) : y), restored(sum)};
}

Results scaled_silu(Call& c) {
  const double alpha = c.real("alpha", 1);
  const Array x = c[0].wide();
  return (c.has(1) ? x * c.scalar(1).cast(x.dtype()) : scaled(x, alpha)).apply(Opcode::silu).cast(c[0].dtype());
}

Results clamped_swiglu(Call& c) {
  c.ignore("round_activation");  // It asks only for one more rounding.
  const Dim width = c.has(1) ? c[0].size(-1) : divide_evenly(c.b, c[0].size(-1), 2, "the hidden size");
  Array gate = c[0].slice(-1, 0, width);
  Array up = c.has(1) ? c[1] : c[0].slice(-1, width, width);
  if (const double limit = c.real("limit", 0); limit > 0) {
    gate = minimum(gate, limit);
    up = clamp(up, -limit, limit);
  }
  return activate("Swish", gate, c.real("activation_alpha", 1)) * (up + c.real("activation_beta", 0));
}

Results gated_add(Call& c) { return c[0] + c[1] * (c.has(3) ? matmul(c[2], c[3]).apply(Opcode::sigmoid) : c[2]); }

Results gated_rms_norm(Call& c) {
  const Array x = c[0];
  const Dim width = c[1].count(), groups = divide_evenly(c.b, x.size(-1), width, "the hidden size");
  const Array rows = x.regroup(x.rank() - 1, x.rank(), {groups, width});
  const Array normal = layer_norm(rows, c[1], {}, -1, c.real("epsilon", 1e-5F), false).reshape(x.shape());
  const bool is_sigmoid = c.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return normal * c[2].apply(is_sigmoid ? Opcode::sigmoid : Opcode::silu);
}

/// The standard's operator of the same name, with another first input.
Arrays as_standard(Call& c, const Array& first) {
  Arrays inputs = {first};
  for (size_t i = 1; i < c.input_count(); ++i) inputs.push_back(c.optional(i));
  return convert_as(c, c.type, inputs);
}

/// For an operator that has since joined the standard.
Results standard(Call& c) { return as_standard(c, c[0]); }
/// For what the CUDA provider writes when it prefers that layout.
Results channels_last(Call& c) { return fused_activation(c, as_standard(c, c[0].channels_first())[0].channels_last()); }

constexpr Entry kTable[] = {
    {"SimplifiedLayerNormalization", simplified_layer_norm},
    {"com.microsoft.BiasAdd", bias_add},
    {"com.microsoft.BiasDropout", bias_dropout},
    {"com.microsoft.BiasGelu", gelu_with_bias<Opcode::gelu>},
    {"com.microsoft.BiasSoftmax", bias_softmax},
    {"com.microsoft.BiasSplitGelu", bias_split_gelu},
    {"com.microsoft.CausalConvWithState", standard},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.FastGelu", gelu_with_bias<Opcode::gelu_tanh>},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.FusedMatMulActivation", fused_matmul},
    {"com.microsoft.GatedAdd", gated_add},
    {"com.microsoft.GatedRMSNorm", gated_rms_norm},
    {"com.microsoft.GatherND", standard},
    {"com.microsoft.Gelu", gelu_with_bias<Opcode::gelu>},
    {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
    {"com.microsoft.GridSample", standard},
    {"com.microsoft.GroupNorm", group_norm},
    {"com.microsoft.LinearAttention", standard},
    {"com.microsoft.MoE", mixture_of_experts},
    {"com.microsoft.NhwcConv", nhwc_conv},
    {"com.microsoft.NhwcFusedConv", nhwc_fused_conv},
    {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.ScaledSiLU", scaled_silu},
    {"com.microsoft.SkipGroupNorm", group_norm},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
    {"com.microsoft.SwiGLU", clamped_swiglu},
    {"com.microsoft.TransposeMatMul", fused_matmul},
    {"com.microsoft.Trilu", standard},
    {"com.ms.internal.nhwc.AveragePool", channels_last},
    {"com.ms.internal.nhwc.BatchNormalization", channels_last},
    {"com.ms.internal.nhwc.Conv", channels_last},
    {"com.ms.internal.nhwc.ConvTranspose", channels_last},
    {"com.ms.internal.nhwc.DepthToSpace", channels_last},
    {"com.ms.internal.nhwc.GlobalAveragePool", channels_last},
    {"com.ms.internal.nhwc.GlobalMaxPool", channels_last},
    {"com.ms.internal.nhwc.GridSample", channels_last},
    {"com.ms.internal.nhwc.InstanceNormalization", channels_last},
    {"com.ms.internal.nhwc.LRN", channels_last},
    {"com.ms.internal.nhwc.MaxPool", channels_last},
    {"com.ms.internal.nhwc.SpaceToDepth", channels_last},
};

}  // namespace

Array fused_activation(Call& c, const Array& x) {
  // Convolutions list the parameters, and FusedGemm names them.
  std::optional<double> alpha, beta;
  if (c.has_attribute("activation_params")) {
    const std::vector<double> listed = c.reals("activation_params");
    if (!listed.empty()) alpha = listed[0];
    if (listed.size() > 1) beta = listed[1];
  }
  if (c.has_attribute("activation_alpha")) alpha = c.real("activation_alpha");
  if (c.has_attribute("activation_beta")) beta = c.real("activation_beta");
  if (c.has_attribute("activation_gamma")) beta = c.real("activation_gamma");
  const std::string_view type = c.text("activation", "");
  if (type.empty()) return x;
  if (type != "Clip") return activate(type, x.stored(), alpha, beta);
  if (!alpha || !beta) fail("the activation Clip needs two activation_params");
  return clamp(x.stored(), *alpha, *beta);
}

Table fused_table() { return kTable; }

}  // namespace camshaft::core::onnx
