// ONNX Runtime's attention for decoders, which appends to a cache in which each sequence has its own length.
#include <algorithm>
#include <cmath>

#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/matmul.h"

namespace camshaft::core::onnx {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSinks,
  kQueryNorm = 14,
  kKeyNorm
};

Arrays queries_keys_and_values(Call& c) {
  const int64_t heads = c.positive("num_heads"), groups = c.positive("kv_num_heads");
  if (c.has(kKey)) return {split_heads(c[kQuery], heads), split_heads(c[kKey], groups), split_heads(c[kValue], groups)};
  return split_into(split_heads(c[kQuery], heads + 2 * groups), 1, {heads, groups, groups});
}

Array rotated(Call& c, const Array& x, const Array& positions) {
  const int64_t width = 2 * c.known_size(c[kCosines].size(-1), "the width of the rotary tables");
  const std::vector<AttributeProto> settings = {{.name = "interleaved", .integers = {c.flag("rotary_interleaved")}},
                                                {.name = "rotary_embedding_dim", .integers = {width}}};
  return convert_as(c, "RotaryEmbedding", {x, c[kCosines], c[kSines], positions}, settings)[0];
}

/// A past as long as the total is a buffer that is shared with the present, and a shorter one grows to it.
Array appended(Call& c, Input past, const Array& added, const Array& places, const Dim& total) {
  const Array buffer = c.has(past) ? c[past].pad(2, 0, max(c[past].size(2), total) - c[past].size(2))
                                   : full(c.b, added.dtype(), {added.size(0), added.size(1), total, added.size(3)}, 0);
  return buffer.through(ops::Scatter{.from = {0, 1, ops::kIndexed, 3}, .unique_indices = true}, {added, places});
}

/// A sink takes a share of each row's weight and gives nothing, as one more key of zeros with that bias does.
Array attend_with_sinks(ops::Attention op, const Arrays& qkv, const Array& places, const Array& bias,
                        const Array& sinks) {
  GraphBuilder& b = places.builder();
  const Array &q = qkv[0], key = iota(b, qkv[1].size(2));
  const Array visible = op.window > 0 ? (key <= places) & (places - key < op.window) : key <= places;
  const Array masked = where(visible, bias ? bias.wide() : full(b, DType::f32, {}, 0), -INFINITY);
  const Array all = concat({masked.broadcast_to(joined(q.sizes(0, 3), {key.size(0)})),
                            sinks.wide().along(1, 4).broadcast_to(joined(q.sizes(0, 3), {1}))},
                           3);
  const Array is_held = key.unsqueeze({1}) <= places.largest({2});
  op = {.scale = op.scale, .mask_level = -INFINITY, .softcap = op.softcap};
  return q.through(op, {qkv[1].pad(2, 0, 1), where(is_held, qkv[2], 0).pad(2, 0, 1), all});
}

Results group_query_attention(Call& c) {
  Arrays qkv = queries_keys_and_values(c);
  const double epsilon = c.real("qk_norm_epsilon", 1e-6F);
  if (c.has(kQueryNorm) || c.has(kKeyNorm)) {
    qkv[0] = layer_norm(qkv[0], c[kQueryNorm], {}, -1, c.real("q_norm_epsilon", epsilon), false);
    qkv[1] = layer_norm(qkv[1], c[kKeyNorm], {}, -1, c.real("k_norm_epsilon", epsilon), false);
  }
  const Dim batch = qkv[0].size(0), added = qkv[0].size(2);
  // A first prompt may be padded on the right. It then starts at zero all the same.
  const Array lengths = maximum(c[kLastPositions].reshape({batch}).cast(DType::i64) + 1, added);
  const Array positions = (lengths - added).unsqueeze({1}) + iota(c.b, added);
  const Array places = positions.unsqueeze({1, 3});
  if (c.flag("do_rotary")) {
    for (size_t i = 0; i < 2; ++i) qkv[i] = rotated(c, qkv[i], c.has(kPositions) ? c[kPositions] : positions);
  } else {
    c.ignore("rotary_interleaved");
    for (const Input unused : {kCosines, kSines, kPositions}) c.optional(unused);
  }
  const Dim total = c.dim(kTotalLength, 0);
  qkv[1] = appended(c, kPastKey, qkv[1], places, total);
  qkv[2] = appended(c, kPastValue, qkv[2], places, total);

  ops::Attention op{.scale = read_scale(c, qkv[0], true), .causal = true, .key_lengths = true};
  op.window = std::clamp<int64_t>(c.integer("local_window_size", -1), 0, kUnbounded);
  op.softcap = std::max(c.real("softcap", 0), 0.0);
  Array bias = c.optional(kBias);
  if (bias) bias = bias.require_rank("the bias", 4).pad(3, 0, qkv[1].size(2) - bias.size(3));
  if (c.integer("qk_output", 0) != 0 && c.wants(3)) fail("the scores cannot be an output");
  const bool is_smooth = c.integer("smooth_softmax", 0) == 1;
  if (is_smooth || c.has(kSinks)) {
    const Array sinks = c.has(kSinks) ? c[kSinks] : full(c.b, DType::f32, {1}, 0);
    return Arrays{merge_heads(attend_with_sinks(op, qkv, places, bias, sinks)), qkv[1], qkv[2]};
  }
  Arrays inputs = {qkv[1], qkv[2]};
  if (bias) inputs.push_back(bias);
  inputs.push_back(lengths.cast(DType::i32).along(0, 4));
  return Arrays{merge_heads(qkv[0].through(op, inputs)), qkv[1], qkv[2]};
}

constexpr Entry kTable[] = {{"com.microsoft.GroupQueryAttention", group_query_attention}};

}  // namespace

Table grouped_attention_table() { return kTable; }

}  // namespace camshaft::core::onnx
