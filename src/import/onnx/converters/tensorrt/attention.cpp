// The operators that stand for TensorRT's attention and KV-cache layers. A tensor is padded, as [batch, heads, tokens,
// size], or packed, as [tokens, heads, size].
#include <cmath>
#include <utility>

#include "import/onnx/converters/packed.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

enum class Causal : uint8_t { none, upper_left, lower_right };

/// The operands, padded. The mask and the keys' lengths may be empty.
struct Padded {
  Array q, k, v, mask, lengths;
};

bool is_packed(Call& c, std::string_view attribute) {
  return c.choice(attribute, {"padded_bhnd", "packed_nhd"}) == "packed_nhd";
}

Causal read_causal(Call& c) {
  const bool is_causal = c.flag("is_causal");
  const std::string_view kind = c.choice("causal_kind", {"none", "upper_left", "lower_right"});
  if (kind == "lower_right") return Causal::lower_right;
  return is_causal || kind == "upper_left" ? Causal::upper_left : Causal::none;
}

/// The host reads it during the run.
Dim longest_of(Call& c, const Array& offsets, const Dim& tokens) {
  return c.dims(sequence_lengths(offsets).largest({0}), 0, tokens.upper())[0];
}

/// Which keys the causal mask and the lengths leave to each query.
Array visible_keys(const Padded& x, Causal causal) {
  GraphBuilder& b = x.q.builder();
  const Array key = iota(b, x.k.size(2)), query = iota(b, x.q.size(2)).unsqueeze({1});
  const Array length = x.lengths ? x.lengths.along(0, 4) : size_array(b, x.k.size(2));
  if (causal == Causal::none) return key < length;
  return (key < length) & (key <= (causal == Causal::lower_right ? query + length - x.q.size(2) : query));
}

/// The standard's operator aligns a causal mask with the last key if it has the lengths, and else with the first.
Array fused(Call& c, Padded x, Causal causal) {
  if (causal == Causal::lower_right && !x.lengths && x.k.size(2) != x.q.size(2))
    x.lengths = size_array(c.b, x.k.size(2)).broadcast_to({x.k.size(0)});
  if (causal == Causal::upper_left && x.lengths) {
    const Array visible = visible_keys({x.q, x.k}, std::exchange(causal, Causal::none));
    const bool is_test = x.mask && x.mask.dtype() == DType::boolean;
    x.mask = !x.mask ? visible : is_test ? x.mask & visible : where(visible, x.mask, -INFINITY);
  }
  const AttributeProto is_causal{.name = "is_causal", .integers = {causal != Causal::none}};
  return convert_as(c, "Attention", {x.q, x.k, x.v, x.mask, {}, {}, x.lengths}, {is_causal})[0];
}

Array rounded_weights(Call& c, const Array& weights, const Array& scale) {
  const DType type = plain_type(c.integer("normalization_quantize_to_type", 17));
  if (type != DType::f8e4m3 && type != DType::i8)
    fail("the softmax is quantised to FP8 or INT8, not {}", name_of(type));
  const Array step = scale.cast(weights.dtype()), zero_point = full(c.b, type, {}, 0);
  const Array steps = convert_as(c, "QuantizeLinear", {weights, step, zero_point})[0];
  return convert_as(c, "DequantizeLinear", {steps, step, zero_point})[0];
}

/// For weights that are not a plain softmax. Hidden keys have the weight zero.
Array step_by_step(Call& c, Padded x, Causal causal, bool has_softmax, const Array& weights_scale) {
  const double scale = read_scale(c, x.q);
  const Dim group = divide_evenly(c.b, x.q.size(1), x.k.size(1), "the number of query heads");
  Array weights = scaled(matmul(x.q.wide(), repeat_each(x.k, 1, group).wide().move_axis(3, 2)), scale);
  Array visible = visible_keys(x, causal);
  if (x.mask && x.mask.dtype() == DType::boolean)
    visible = visible & x.mask;
  else if (x.mask)
    weights = weights + x.mask.cast(weights.dtype());
  if (has_softmax) weights = where(visible, weights, -INFINITY).through(ops::Softmax{{3}});
  weights = where(visible, weights, 0);
  if (weights_scale) weights = rounded_weights(c, weights, weights_scale);
  // The unused end of a cache may hold anything.
  const Array v = where(visible_keys(x, Causal::none).fit({x.v.size(0), 1, 1, x.v.size(2)}).move_axis(3, 2), x.v, 0);
  return matmul(weights.cast(v.dtype()), repeat_each(v, 1, group));
}

Array attend(Call& c, Padded x, const Array& weights_scale) {
  c.ignore("TRT_decomposable");  // It permits what is done anyway.
  if (c.integer("nb_rank", 1) != 1) fail("attention over several GPUs is not supported");
  for (const Array& operand : {x.q, x.k, x.v}) operand.require_rank("a padded query, key or value", 4);
  if (x.lengths)
    require_equal(c.b, x.lengths.require_rank("the keys' lengths", 1).size(0), x.k.size(0), "their number");
  if (x.mask && x.mask.size(-1) == 1)
    x.mask = x.mask.broadcast_to(joined(x.mask.sizes(0, x.mask.rank() - 1), {x.k.size(2)}));
  const bool has_softmax = c.choice("TRT_normalization_op", {"softmax", "none"}) == "softmax";
  if (has_softmax && !weights_scale) return fused(c, x, read_causal(c));
  return step_by_step(c, x, read_causal(c), has_softmax, weights_scale);
}

/// Input 8, the scale of a quantised softmax, is an extension that TensorRT's interface uses.
Results attention(Call& c) {
  Padded x{c[0], c[1], c[2], c.optional(3), c.has(7) ? c[7].cast(DType::i64) : Array()};
  if (is_packed(c, "kv_form")) {
    if (!c.has(7)) fail("packed keys need their cumulative lengths");
    if (x.mask) fail("packed keys take no mask");
    const Dim longest = longest_of(c, c[7], c[1].size(0));
    x.k = to_padded(c[1], c[7], longest);
    x.v = to_padded(c[2], c[7], longest);
    x.lengths = sequence_lengths(c[7]);
  }
  const Array weights_scale = c.has(8) ? c.scalar(8) : Array();
  if (!is_packed(c, "query_form")) {
    if (c.has(6)) fail("only packed queries take lengths");
    return attend(c, x, weights_scale);
  }
  if (!c.has(6)) fail("packed queries need their cumulative lengths");
  if (x.mask) fail("packed queries take no mask");
  // That puts each sequence's last query in the corner where the diagonal ends.
  const bool pads_left = read_causal(c) == Causal::lower_right;
  x.q = to_padded(c[0], c[6], longest_of(c, c[6], c[0].size(0)), pads_left);
  return to_packed(attend(c, x, weights_scale), c[6], c[0].size(0), pads_left);
}

/// At rank 3, the heads lie side by side, as in the standard's operator.
Results quantized_attention(Call& c) {
  const auto heads = [&](size_t input, std::string_view count) {
    c.ignore(count);
    return c[0].rank() == 3 ? split_heads(c[input], c.positive(count)) : c[input];
  };
  const size_t scale = c.input_count() > 4 ? 4 : 3;
  const Array mask = scale == 4 ? c.optional(3) : Array();
  const Padded x{heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads"), mask};
  const Array y = attend(c, x, c.scalar(scale));
  return c[0].rank() == 3 ? merge_heads(y) : y;
}

Results update_cache(Call& c) {
  c.choice("mode", {"linear"});
  const Array cache = c[0].require_rank("the cache", 4);
  if (cache.axis(c.integer("axis", -2)) != 2) fail("its axis must be that of the tokens");
  if (!is_packed(c, "update_form")) {
    if (c.has(3)) fail("only a packed update takes lengths");
    return convert_as(c, "TensorScatter", {cache, c[1], c.has(2) ? c[2].cast(DType::i64) : Array()});
  }
  if (!c.has(3)) fail("a packed update needs its cumulative lengths");
  require_equal(c.b, c[3].count(), cache.size(0) + 1, "the number of cumulative lengths");
  const Array update = c[1].require_rank("a packed update", 3);
  const auto [sequence, position] = token_places(c[3], update.size(0));
  const Array place = c.has(2) ? position + c[2].cast(DType::i64).take(sequence, 0) : position;
  return scatter_unique(cache, {sequence.along(0, 3), 1, place.along(0, 3), 2}, update);
}

constexpr Entry kTable[] = {
    {"TRT_Attention", attention},
    {"TRT_KVCacheUpdate", update_cache},
    {"TRT_QuantizedAttention", quantized_attention},
};

}  // namespace

Table attention_layer_table() { return kTable; }

}  // namespace camshaft::core::onnx
