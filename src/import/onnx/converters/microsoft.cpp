// The fused operators that ONNX Runtime's transformer optimiser writes, taken apart again for our own passes.
#include <cfloat>

#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/matmul.h"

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
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")), c.real("alpha", 1));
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

/// Which keys count, from a mask of ones and zeros, or from each sequence's end and perhaps its start.
Array unmasked_keys(const Array& mask, const Dim& batch, const Dim& keys) {
  if (mask.require_rank("the mask", 1, 3).rank() > 1)
    return (mask > 0).unsqueeze(mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  GraphBuilder& b = mask.builder();
  const auto bound = [&](const Dim& first) { return mask.slice(0, first, batch).cast(DType::i64).along(0, 4); };
  const Array key = iota(b, keys);
  if (mask.size(0) == 2 * batch) return (key < bound(0)) & (key >= bound(batch));
  require_equal(b, mask.size(0), batch, "the number of sequence lengths");
  return key < bound(0);
}

/// ONNX Runtime's unidirectional mask. A query sees the keys up to its own place after the past, but the last sees all.
Array earlier_keys(GraphBuilder& b, const Dim& queries, const Dim& keys, const Dim& past) {
  const Array query = iota(b, queries).unsqueeze({1});
  return (iota(b, keys) <= query + past) | equal(query, queries - 1);
}

Array attend(Call& c, Array q, const Array& k, const Array& v, const Dim& past, const Array& mask, Array bias) {
  const double masked = c.real("mask_filter_value", -10000), scale = read_scale(c, q, true);
  const Dim queries = q.size(2), keys = k.size(2);
  // It is kept wide, since a filter value may be finite there alone.
  const Array zero = full(c.b, widened(q.dtype()), {}, 0);
  Array penalty = mask ? where(unmasked_keys(mask, q.size(0), keys), zero, masked) : Array();
  // Later keys get the lowest float, so they do count for a row whose other keys are hidden as deeply.
  const bool unidirectional = c.flag("unidirectional");
  const bool causal = unidirectional && past == keys - queries && !bias && (!mask || masked > -FLT_MAX);
  if (unidirectional && !causal)
    penalty = where(earlier_keys(c.b, queries, keys, past), penalty ? penalty : zero, -FLT_MAX);
  if (penalty) bias = bias ? bias.wide() + penalty : penalty;
  Arrays inputs = {k, v};
  if (bias) inputs.push_back(bias.fit(joined(q.sizes(0, 3), {keys})));
  return merge_heads(q.through(ops::Attention{scale, causal}, inputs));
}

Results packed_attention(Call& c) {
  if (c.flag("do_rotary") || c.flag("past_present_share_buffer"))
    fail("do_rotary and past_present_share_buffer are not supported");
  c.ignore("rotary_embedding_dim");
  const Array projected = biased(matmul(c[0], c[1]), c.optional(2));
  Shape widths = shape_of(c.integers("qkv_hidden_sizes", Ints()));
  if (widths.empty()) widths.assign(3, divide_evenly(c.b, projected.size(-1), 3, "the width of the weights"));
  require_equal(c.b, std::ssize(widths), 3, "the length of qkv_hidden_sizes");
  Arrays qkv = split_into(projected, -1, widths);
  for (Array& part : qkv) part = split_heads(part, c.positive("num_heads"));
  const Dim past = c.has(4) ? c[4].size(-2) : 0;
  for (int64_t i = 0; c.has(4) && i < 2; ++i) qkv[i + 1] = concat({c[4].at(0, i), qkv[i + 1]}, 2);
  return Arrays{attend(c, qkv[0], qkv[1], qkv[2], past, c.optional(3), c.optional(5)),
                c.wants(1) ? stack({qkv[1], qkv[2]}, 0) : Array()};
}

Results multi_head_attention(Call& c) {
  const int64_t heads = c.positive("num_heads");
  // At rank 5, several of the three are interleaved as [batch, tokens, heads, which, size].
  Arrays qkv;
  for (size_t input = 0; input < 3; ++input) {
    if (!c.has(input)) continue;
    const Array x = c[input];
    if (x.rank() != 5) qkv.push_back(x.rank() == 3 ? split_heads(x, heads) : x);
    const int64_t packed = x.rank() == 5 ? c.known_size(x.size(3), "the number of packed operands") : 0;
    for (int64_t i = 0; i < std::min<int64_t>(packed, 4); ++i) qkv.push_back(x.at(3, i).transpose({0, 2, 1, 3}));
  }
  require_equal(c.b, std::ssize(qkv), 3, "the number of queries, keys and values");
  Dim start = 0;
  for (size_t i = 0; c.has(3) && i < 3; ++i) {
    // Keys and values that arrive split into heads have had their bias.
    if (c.has(i) && c[i].rank() == 4) continue;
    const Dim size = qkv[i].size(3);
    qkv[i] = biased(qkv[i], c[3].slice(0, start, size * heads).reshape({heads, 1, size}));
    start = start + size * heads;
  }
  Dim past = 0;
  if (c.has(6) || c.has(7)) {
    past = c[6].size(2);
    qkv[1] = concat({c[6], qkv[1]}, 2);
    qkv[2] = concat({c[7], qkv[2]}, 2);
  }
  return Arrays{attend(c, qkv[0], qkv[1], qkv[2], past, c.optional(4), c.optional(5)), qkv[1], qkv[2]};
}

constexpr Entry kTable[] = {
    {"SimplifiedLayerNormalization", simplified_layer_norm},
    {"com.microsoft.Attention", packed_attention},
    {"com.microsoft.BiasGelu", gelu_with_bias<Opcode::gelu>},
    {"com.microsoft.BiasSplitGelu", bias_split_gelu},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.FastGelu", gelu_with_bias<Opcode::gelu_tanh>},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.Gelu", gelu_with_bias<Opcode::gelu>},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
};

}  // namespace

Table microsoft_table() { return kTable; }

}  // namespace camshaft::core::onnx
