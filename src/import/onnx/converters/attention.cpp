// The standard's attention operators, and the layers that go with them.
#include <algorithm>
#include <cmath>

#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "import/onnx/scope.h"
#include "ops/matmul.h"

namespace camshaft::core::onnx {
namespace {

/// Gives each head of `q` its own copy of the keys or values of its group.
Array for_each_head(const Array& x, const Array& q) {
  return repeat_each(x, 1, divide_evenly(x.builder(), q.size(1), x.size(1), "the number of query heads"));
}

Array scores_of(const Array& q, const Array& k, double scale) {
  return scaled(matmul(q, for_each_head(k, q).transpose({0, 1, 3, 2})), scale);
}

/// What the mask adds to the scores, with whatever of the causal mask, the windows and the lengths `op` is not set to
/// see to. It may be nothing.
Array attention_bias(Call& c, const Array& q, const Array& k, const ops::Attention& op) {
  const Dim &queries = q.size(2), &keys = k.size(2);
  const Dim past = c.has(4) ? c[4].size(2) : 0;
  const Array lengths = c.has(6) ? c[6].along(0, 4) : Array(), key = iota(c.b, keys);
  const Array query = iota(c.b, queries).unsqueeze({1}) + (lengths ? lengths - queries : size_array(c.b, past));
  const int64_t left = c.integer("left_window_size", -1), right = c.integer("right_window_size", -1);
  Array allowed, bias;
  const auto allow_only = [&](const Array& test) { allowed = allowed ? allowed & test : test; };
  if (c.flag("is_causal") && !op.causal) allow_only(key <= query);
  if (left >= 0 && op.window == 0) allow_only(query - key <= left);
  if (right >= 0 && !op.causal) allow_only(key - query <= right);
  if (lengths && !op.key_lengths) allow_only(key < lengths);
  if (c.has(3)) {
    const Array mask = c[3];
    const bool is_test = mask.dtype() == DType::boolean;
    // From opset 24, the keys past the end of a short mask are left out.
    const Dim missing = c.opset < 24 && mask.size(-1) == 1 ? 0 : max(keys - mask.size(-1), 0);
    if (is_test)
      allow_only(mask.pad(-1, 0, missing));
    else
      bias = mask.cast(q.dtype()).pad(-1, 0, missing, -INFINITY);
  }
  if (allowed) bias = where(allowed, bias ? bias : full(c.b, q.dtype(), {}, 0), -INFINITY);
  return bias ? bias.fit(joined(q.sizes(0, 3), {keys})) : bias;
}

Array whole_attention(Call& c, const Array& q, const Array& k, const Array& v, double scale, double softcap) {
  ops::Attention op{scale};
  op.softcap = std::max(softcap, 0.0);
  op.key_lengths = c.has(6);
  // The op aligns the last query with the last key.
  op.causal = c.flag("is_causal") && (op.key_lengths || (c.has(4) ? c[4].size(2) : 0) == k.size(2) - q.size(2));
  if (op.causal) op.window = std::clamp<int64_t>(c.integer("left_window_size", -1), -1, kUnbounded) + 1;
  const Array bias = attention_bias(c, q, k, op);
  op.zero_masked_rows = bias || op.key_lengths;
  // A key that a test hides counts for nothing, even if it is NaN, as the unused end of a cache may be.
  if (bias && (!c.has(3) || c[3].dtype() == DType::boolean)) op.mask_level = -INFINITY;
  Arrays inputs = bias ? Arrays{k, v, bias} : Arrays{k, v};
  if (op.key_lengths) inputs.push_back(c[6].cast(DType::i32).along(0, 4).broadcast_to({q.size(0), 1, 1, 1}));
  return q.through(op, inputs);
}

Results attention(Call& c) {
  const bool packed = c[0].require_rank("Q", 3, 4).rank() == 3;
  const auto heads = [&](size_t input, std::string_view count) {
    if (packed) return split_heads(c[input], c.positive(count));
    if (c.has_attribute(count)) require_equal(c.b, c.integer(count), c[input].size(1), count);
    return c[input].require_rank("K and V", 4);
  };
  Array q = heads(0, "q_num_heads");
  Array k = heads(1, "kv_num_heads"), v = heads(2, "kv_num_heads");
  if (c.has(4) || c.has(5)) {
    k = concat({c[4], k}, 2);
    v = concat({c[5], v}, 2);
  }
  const double scale = read_scale(c, q), softcap = c.real("softcap", 0);
  const int64_t shown = c.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail("qk_matmul_output_mode must be from 0 to 3, but is {}", shown);
  // Softmax is computed in FP32 at the least.
  const DType precision = plain_type(c.integer("softmax_precision", 1)) == DType::f64 ? DType::f64 : widened(q.dtype());
  if (!c.wants(3) && precision == widened(q.dtype()) && v.dtype() == q.dtype()) {
    const Array y = whole_attention(c, q, k, v, scale, softcap);
    return Arrays{packed ? merge_heads(y) : y, k, v};
  }
  const Array bias = attention_bias(c, q, k, {});
  Arrays stages = {scores_of(q.wide(), k.wide(), scale).cast(precision)};
  stages.push_back(softcap > 0 ? (stages[0] / softcap).apply(Opcode::tanh) * softcap : stages[0]);
  stages.push_back(bias ? stages[1] + bias.cast(precision) : stages[1]);
  stages.push_back(where(equal(stages[2].largest({3}), -INFINITY), 0, stages[2].through(ops::Softmax{{3}})));
  const Array y = matmul(stages[3].cast(widened(v.dtype())), for_each_head(v, q).wide()).cast(q.dtype());
  return Arrays{packed ? merge_heads(y) : y, k, v, stages[shown].cast(q.dtype())};
}

Results flex_attention(Call& c) {
  Array q = c[0].require_rank("Q", 4);
  const DType precision =
      c.has_attribute("softmax_precision") ? plain_type(c.integer("softmax_precision")) : widened(q.dtype());
  const auto modified = [&](const Array& x, std::string_view name) {
    if (!c.has_attribute(name)) return x;
    const Items results = c.scope().run_nested(c.graph(name), {x});
    if (results.size() != 1 || results[0].kind != Item::Kind::tensor) fail("{} must give one tensor", name);
    return results[0].arrays[0];
  };
  const double scale = read_scale(c, q);
  const Array scores = modified(scores_of(q.cast(precision), c[1].cast(precision), scale), "score_mod");
  const Array probabilities = modified(scores.through(ops::Softmax{{3}}), "prob_mod");
  return matmul(probabilities, for_each_head(c[2], q).cast(precision)).cast(q.dtype());
}

Results rotary_embedding(Call& c) {
  const bool packed = c[0].require_rank("X", 3, 4).rank() == 3;
  c.ignore("num_heads");  // An input of rank 4 shows it.
  const Array x = packed ? split_heads(c[0], c.positive("num_heads")) : c[0];
  const int64_t asked = c.integer("rotary_embedding_dim", 0);
  const Dim width = asked != 0 ? asked : x.size(3), half = divide_evenly(c.b, width, 2, "the rotated size");
  const auto table = [&](size_t input) {
    require_equal(c.b, c[input].size(-1), half, "the last size of the caches");
    return (c.has(3) ? c[input].take(c[3], 0) : c[input]).unsqueeze({-3});
  };
  const Array cosine = table(1), sine = table(2);
  const bool interleaved = c.flag("interleaved");
  const Array first = x.slice(3, 0, half, interleaved ? 2 : 1),
              second = interleaved ? x.slice(3, 1, half, 2) : x.slice(3, half, half);
  Array y = stack({first * cosine - second * sine, first * sine + second * cosine}, interleaved ? 4 : 3)
                .regroup(3, 5, {width});
  if (width != x.size(3)) y = concat({y, x.slice(3, width, x.size(3) - width)}, 3);
  return packed ? merge_heads(y) : y;
}

/// The recurrence as it is defined, one token at a time, on a state [batch, heads, key size, value size].
Results linear_attention(Call& c) {
  c.ignore("chunk_size");  // A hint for parallel forms.
  const std::string_view rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool gated = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  const int64_t heads = c.positive("kv_num_heads");
  const Dim group = divide_evenly(c.b, c.positive("q_num_heads"), heads, "q_num_heads");
  // Each is [tokens, batch, heads, 1, size].
  const auto by_token = [&](size_t input, int64_t count) {
    return split_heads(c[input].wide(), count).move_axis(2, 0).unsqueeze({3});
  };
  const Array keys = by_token(1, heads), values = by_token(2, heads);
  Arrays scanned = {by_token(0, heads).regroup(3, 5, {group, keys.size(4)}), keys, values};
  if (gated) scanned.push_back(exp(by_token(4, heads)));
  if (corrects) scanned.push_back(by_token(5, c[5].size(-1) == 1 ? 1 : heads));
  const double scale = read_scale(c, scanned[0], true);
  const Shape shape = {keys.size(1), heads, keys.size(4), values.size(4)};
  const Array initial = c.has(3) ? c[3].wide().broadcast_to(shape) : full(c.b, keys.dtype(), shape, 0);
  const Arrays results = scan_first_axis({initial}, scanned, [&](Body& /*body*/, const Arrays& in) {
    const Array &query = in[1], &key = in[2], &value = in[3];
    const Array decayed = gated ? in[0] * in[4].move_axis(3, 2) : in[0];
    const Array state = decayed + key.move_axis(3, 2) * (corrects ? in.back() * (value - matmul(key, decayed)) : value);
    return Arrays{state, matmul(query, state) * scale};
  });
  const Array output = results[1].move_axis(0, 1).regroup(2, 5, {group * heads * values.size(4)});
  return Arrays{output.cast(c[0].dtype()), results[0].cast(c[c.has(3) ? 3 : 0].dtype())};
}

Results causal_conv_with_state(Call& c) {
  const Array x = c[0].require_rank("the input", 3), weights = c[1].require_rank("the weights", 3);
  const Dim memory = weights.size(2) - 1;
  if (c.has(3)) require_equal(c.b, c[3].size(2), memory, "the length of the past state");
  const Array padded = c.has(3) ? concat({c[3], x}, 2) : x.pad(2, memory, 0);
  const ops::Conv conv{{{1}, {1}, {0}, {0}}, c.known_size(weights.size(0), "the number of channels")};
  Array y = biased(padded.channels_last().through(conv, {weights.channels_last()}), c.optional(2));
  if (c.choice("activation", {"none", "silu", "swish"}) != "none") y = y.apply(Opcode::silu);
  return Arrays{y.channels_first(), padded.slice(2, x.size(2), memory)};
}

constexpr Entry kTable[] = {
    {"Attention", attention},
    {"CausalConvWithState", causal_conv_with_state},
    {"LinearAttention", linear_attention},
    {"RotaryEmbedding", rotary_embedding},
    {"ai.onnx.preview.FlexAttention", flex_attention},
};

}  // namespace

Array split_heads(const Array& x, int64_t heads) {
  const Dim size = divide_evenly(x.builder(), x.require_rank("an input with its heads side by side", 3).size(2), heads,
                                 "the hidden size");
  return x.regroup(2, 3, {heads, size}).transpose({0, 2, 1, 3});
}

Array merge_heads(const Array& x) { return x.transpose({0, 2, 1, 3}).regroup(2, 4, {x.size(1) * x.size(3)}); }

double read_scale(Call& c, Array& q, bool zero_is_default) {
  if (c.has_attribute("scale") && !(zero_is_default && c.real("scale") == 0)) return c.real("scale");
  if (q.size(-1).is_static()) return 1 / std::sqrt(static_cast<double>(q.size(-1).value()));
  q = q * size_array(c.b, q.size(-1)).cast(DType::f64).apply(Opcode::rsqrt).cast(q.dtype());
  return 1;
}

Table attention_table() { return kTable; }

}  // namespace camshaft::core::onnx
