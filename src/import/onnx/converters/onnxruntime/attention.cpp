// The attention operators that ONNX Runtime's transformer optimiser writes, and the layers that go with them.
#include "import/onnx/converters/onnxruntime/attention.h"

#include <cfloat>
#include <cmath>

#include "import/onnx/converters/quantization.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/matmul.h"

namespace camshaft::core::onnx {
namespace {

/// ONNX Runtime's unidirectional mask. A query sees the keys up to its own place after the past, but the last sees all.
Array earlier_keys(GraphBuilder& b, const Dim& queries, const Dim& keys, const Dim& past) {
  const Array query = iota(b, queries).unsqueeze({1});
  return (iota(b, keys) <= query + past) | equal(query, queries - 1);
}

/// Gives the result, and then the masked scores if the node has a fourth output.
Arrays attend(Call& c, Array q, const Array& k, const Array& v, const Dim& past, const Array& mask, Array bias) {
  const double masked = c.real("mask_filter_value", -10000), scale = read_scale(c, q, true);
  const Dim queries = q.size(2), keys = k.size(2);
  // It is kept wide, since a filter value may be finite there alone.
  const Array zero = full(c.b, widened(q.dtype()), {}, 0);
  Array penalty = mask ? where(unmasked_keys(mask, q.size(0), keys), zero, masked) : Array();
  // Later keys get the lowest float, so they do count for a row whose other keys are hidden as deeply.
  const bool unidirectional = c.flag("unidirectional");
  const bool causal = unidirectional && past == keys - queries && !bias && (!mask || masked > -FLT_MAX) && !c.wants(3);
  if (unidirectional && !causal)
    penalty = where(earlier_keys(c.b, queries, keys, past), penalty ? penalty : zero, -FLT_MAX);
  if (penalty) bias = bias ? bias.wide() + penalty : penalty;
  Arrays inputs = {k, v};
  if (bias) inputs.push_back(bias.fit(joined(q.sizes(0, 3), {keys})));
  const Array result = merge_heads(q.through(ops::Attention{scale, causal}, inputs));
  if (!c.wants(3)) return {result, {}};
  const Array scores = scaled(matmul(q, k.transpose({0, 1, 3, 2})), scale).wide();
  return {result, biased(scores, bias ? bias.wide() : bias).cast(q.dtype())};
}

/// In a beam search, `sources` [batch, beams, tokens] says which beam's cache holds each earlier token.
Array from_beams(const Array& cache, const Array& sources) {
  GraphBuilder& b = cache.builder();
  const Dim& beams = sources.require_rank("cache_indirection", 3).size(1);
  const Array beam = sources.slice(2, 0, cache.size(2)).cast(DType::i64);
  const Array row = iota(b, sources.size(0)).along(0, 3) * beams + beam;
  return gather(cache, {row.reshape({cache.size(0), 1, cache.size(2), 1}), 1, 2, 3}, cache.shape());
}

/// The earlier keys and values. With a length, they are buffers of a fixed size, of which only that much is filled.
struct Cache {
  Array keys, values, length, beams;

  Dim filled(Call& c) const { return !keys ? 0 : length ? c.dims(length.reshape({}), 0)[0] : keys.size(2); }
};

/// Gives the result, the present keys and values, and then the scores as `attend` does.
Arrays attend_with_cache(Call& c, Arrays qkv, const Cache& cache, Array mask, const Array& bias) {
  const Dim past = cache.filled(c);
  Arrays present = qkv;
  for (size_t i = 1; cache.keys && i < 3; ++i) {
    const Array &buffer = i == 1 ? cache.keys : cache.values, filled = buffer.slice(2, 0, past);
    present[i] = concat({filled, qkv[i]}, 2);
    qkv[i] = cache.length && cache.beams ? concat({from_beams(filled, cache.beams), qkv[i]}, 2) : present[i];
    const Dim end = present[i].size(2);
    if (cache.length) present[i] = concat({present[i], buffer.slice(2, end, buffer.size(2) - end)}, 2);
  }
  if (cache.length && mask && mask.rank() > 1) mask = mask.slice(-1, 0, qkv[1].size(2));
  const Arrays results = attend(c, qkv[0], qkv[1], qkv[2], past, mask, bias);
  return {results[0], present[1], present[2], results[1]};
}

/// GPT-NeoX's rotary embedding, whose base is 10,000.
Array rotated(Call& c, const Array& x, const Dim& past) {
  const int64_t asked = c.integer("rotary_embedding_dim", 0);
  const Dim half = divide_evenly(c.b, asked != 0 ? asked : x.size(3), 2, "the rotated size");
  const Array frequencies = exp(iota(c.b, half).cast(DType::f32) * -std::log(1e4) / half);
  const Array angles = ((iota(c.b, x.size(2)) + past).cast(DType::f32).unsqueeze({1}) * frequencies).unsqueeze({0});
  const auto table = [&](Opcode function) { return angles.apply(function).cast(x.dtype()); };
  return convert_as(c, "RotaryEmbedding", {x, table(Opcode::cos), table(Opcode::sin)})[0];
}

/// `past` holds the earlier keys and values, stacked.
Arrays self_attention(Call& c, const Array& projected, const Array& mask, const Array& past, const Array& bias,
                      const Array& length = {}, const Array& beams = {}) {
  const bool shares_buffer = c.flag("past_present_share_buffer") && past;
  if (shares_buffer && !length) fail("past_present_share_buffer needs past_sequence_length");
  const Cache cache = past ? Cache{past.at(0, 0), past.at(0, 1), shares_buffer ? length : Array(), beams} : Cache{};
  Arrays qkv = split_projection(c, projected);
  for (Array& part : qkv) part = split_heads(part, c.positive("num_heads"));
  c.ignore("rotary_embedding_dim");
  for (size_t i = 0; c.flag("do_rotary") && i < 2; ++i) qkv[i] = rotated(c, qkv[i], cache.filled(c));
  const Arrays results = attend_with_cache(c, qkv, cache, mask, bias);
  return {results[0], c.wants(1) ? stack({results[1], results[2]}, 0) : Array()};
}

/// The form for decoding has the beams' number, which their array shows too, and that array.
Results projected_attention(Call& c) {
  c.optional(7);
  const Array projected = biased(matmul(c[0], c[1]), c.optional(2));
  return self_attention(c, projected, c.optional(3), c.optional(4), c.optional(5), c.optional(6), c.optional(8));
}

Results quantized_attention(Call& c) {
  const Array product = real_product({c[0], c.scalar(3), c.optional(6)}, {c[1], c[4], c.optional(7)});
  return self_attention(c, biased(product, c[2]), c.optional(5), c.optional(8), {});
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
  const Array length = c.optional(8), beams = c.optional(9);
  const Cache cache = c.has(6) || c.has(7) ? Cache{c[6], c[7], length, beams} : Cache{};
  return attend_with_cache(c, qkv, cache, c.optional(4), c.optional(5));
}

/// The same with its inputs in another order. Without keys, the query holds all three side by side.
Results decoder_attention(Call& c) {
  c.optional(8);          // The number of beams.
  c.ignore("output_qk");  // The outputs show it.
  const Array length = c.optional(7);
  const bool shares_buffer = c.flag("past_present_share_buffer");
  Arrays inputs = c.has(1) ? Arrays{c[0], c[1], c[2]} : split_projection(c, c[0]);
  for (const size_t input : {10, 3, 4, 5, 6}) inputs.push_back(c.optional(input));
  inputs.insert(inputs.end(), {shares_buffer ? length : Array(), c.optional(9)});
  return convert_as(c, "com.microsoft.MultiHeadAttention", inputs);
}

/// Weights of rank 3 are stacked. The global keys' and values' biases then follow the local ones.
Results longformer(Call& c) {
  const Dim& width = c[0].require_rank("the input", 3).size(2);
  const bool is_stacked = c[1].rank() == 3;
  const auto projection = [&](const Array& weights, const Array& bias) {
    return biased(matmul(c[0], is_stacked ? weights.move_axis(0, 1).regroup(1, 3, {3 * width}) : weights), bias);
  };
  const Array global_bias = is_stacked ? concat({c[5], c[2].slice(0, 3 * width, 2 * width)}, 0) : c[5];
  return longformer_attention(c, projection(c[1], c[2].slice(0, 0, 3 * width)), projection(c[4], global_bias), c[3],
                              c[6]);
}

/// The standard's operator with its inputs in another order. One position stands for a run that starts there.
Results rotary_embedding(Call& c) {
  c.ignore("scale");  // ONNX Runtime applies neither.
  c.ignore("is_packed_batching");
  const Array x = c[0].require_rank("the input", 3, 4);
  const Array positions = c[1].rank() < 2 ? (iota(c.b, x.size(-2)) + c.scalar(1)).unsqueeze({0}) : c[1];
  int64_t heads = c.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3)
    heads = c.known_size(divide_evenly(c.b, x.size(2), 2 * c[2].size(-1), "the hidden size"), "the number of heads");
  return convert_as(c, "RotaryEmbedding", {x, c[2], c[3], positions}, {{.name = "num_heads", .integers = {heads}}});
}

Results gemma_rotary_embedding(Call& c) {
  const auto table = [&](Opcode function) { return c[0].apply(function).cast(c[1].dtype()).unsqueeze({1}); };
  const Array cosine = table(Opcode::cos), sine = table(Opcode::sin);
  return Arrays{c[1] * cosine + c[2] * sine, c[3] * cosine + c[4] * sine};
}

/// Each query scales its row of the bias, by two gates that it computes.
Results gated_position_bias(Call& c) {
  const Array query = split_heads(biased(c.has(6) ? with_padding(c[0], c[6]) : c[0], c[1]), c.positive("num_heads"));
  const Array terms = biased(matmul(query, c[3]), c[4]);
  const Dim half = divide_evenly(c.b, terms.size(3), 2, "the width of the weights");
  const auto gate = [&](const Dim& first) { return terms.slice(3, first, half).sum({3}).apply(Opcode::sigmoid); };
  return (gate(0) * (gate(half) * c[5] - 1) + 2) * c[2];
}

/// T5's bias. Near distances have a bucket each, and far ones share buckets that widen geometrically.
Results relative_position_bias(Call& c) {
  const Array table = c[0].require_rank("the table", 2);
  const bool bidirectional = c.flag("is_bidirectional");
  const int64_t buckets = c.known_size(table.size(0), "the number of buckets") / (bidirectional ? 2 : 1);
  const int64_t exact = buckets / 2, farthest = c.positive("max_distance");
  if (exact < 1 || farthest <= exact) fail("max_distance, {}, does not suit {} buckets", farthest, buckets);
  const Array offset = iota(c.b, c.dim(2, 0)) - iota(c.b, c.dim(1, 0)).unsqueeze({1});
  const Array distance = bidirectional ? abs(offset) : maximum(-offset, 0);
  const double growth = static_cast<double>(buckets - exact) / (std::log(farthest) - std::log(exact));
  // The nudge keeps a distance that is exactly on a boundary in the upper bucket.
  const Array far = log(maximum(distance, exact).cast(DType::f64) / exact) * growth + 1e-9;
  Array bucket = where(distance < exact, distance, minimum(far.cast(DType::i64) + exact, buckets - 1));
  if (bidirectional) bucket = where(offset > 0, bucket + buckets, bucket);
  // The table is declared as [buckets, heads], but stored by columns.
  return table.reshape({table.size(1), table.size(0)}).take(bucket, 1).unsqueeze({0});
}

constexpr Entry kTable[] = {
    {"com.microsoft.Attention", projected_attention},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", decoder_attention},
    {"com.microsoft.DecoderMaskedSelfAttention", projected_attention},
    {"com.microsoft.GatedRelativePositionBias", gated_position_bias},
    {"com.microsoft.GemmaRotaryEmbedding", gemma_rotary_embedding},
    {"com.microsoft.LongformerAttention", longformer},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.RelativePositionBias", relative_position_bias},
    {"com.microsoft.RotaryEmbedding", rotary_embedding},
};

}  // namespace

Array unmasked_keys(const Array& mask, const Dim& batch, const Dim& keys) {
  if (mask.require_rank("the mask", 1, 3).rank() > 1)
    return (mask > 0).unsqueeze(mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  GraphBuilder& b = mask.builder();
  const auto bound = [&](const Dim& first) { return mask.slice(0, first, batch).cast(DType::i64).along(0, 4); };
  const Array key = iota(b, keys);
  if (mask.size(0) == 2 * batch) return (key < bound(0)) & (key >= bound(batch));
  // In the longest form, the sequences' offsets follow their lengths.
  if (mask.size(0) != 3 * batch + 2) require_equal(b, mask.size(0), batch, "the number of sequence lengths");
  return key < bound(0);
}

Arrays split_projection(Call& c, const Array& projected) {
  Shape widths = shape_of(c.integers("qkv_hidden_sizes", Ints()));
  if (widths.empty()) widths.assign(3, divide_evenly(c.b, projected.size(-1), 3, "the width of the weights"));
  require_equal(c.b, std::ssize(widths), 3, "the length of qkv_hidden_sizes");
  return split_into(projected, -1, widths);
}

/// A token sees its neighbours and the global tokens. A global token sees all, through the second projection.
Array longformer_attention(Call& c, const Array& local, const Array& global, const Array& mask, const Array& flags) {
  const Array is_token = mask.require_rank("the mask", 2) >= 0, is_global = flags.require_rank("global", 2) > 0;
  const auto attend_to = [&](const Array& projected, const Array& is_seen) {
    Arrays inputs = split_projection(c, projected);
    for (Array& part : inputs) part = split_heads(part, c.positive("num_heads"));
    inputs.push_back(is_seen);
    return merge_heads(convert_as(c, "Attention", inputs)[0]);
  };
  const Array place = iota(c.b, local.size(1)), is_key = is_token.unsqueeze({1, 2});
  const Array is_near = abs(place - place.unsqueeze({1})) <= c.positive("window");
  const Array near = attend_to(local, is_key & (is_near | is_global.unsqueeze({1, 2})));
  return where(is_global.unsqueeze({2}), attend_to(global, is_key), where(is_token.unsqueeze({2}), near, 0));
}

Table fused_attention_table() { return kTable; }

}  // namespace camshaft::core::onnx
