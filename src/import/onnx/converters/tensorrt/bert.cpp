// TensorRT's plugins for BERT. Their activations are [tokens, batch, features, 1, 1], or without the batch axis where
// the sequences are packed. The types that their fields name choose among TensorRT's kernels, and decide nothing here.
#include "import/onnx/converters/packed.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

constexpr double kEpsilon = 1.2e-7;

/// As [tokens, batch, features].
Array rows_of(const Array& x) {
  x.require_rank("the input", 3, 5);
  return x.regroup(2, x.rank(), {element_count(x.sizes(2))});
}

/// Gives rows the trailing axes that `input` has.
Array with_rank_of(const Array& rows, const Array& input) { return rows.unsqueeze(axis_range(3, input.rank())); }

/// Its second result is each sequence's length, [batch, 1], which the attention plugin takes as its mask. In
/// Megatron's form it is the sum before it is normalised.
Results embed_layer_norm(Call& c) {
  const std::string_view version = read_plugin_version(c, {"1", "2", "3", "4", "5", "6"});
  const bool is_packed = version != "1" && version != "6", is_megatron = version == "3" || version == "5";
  c.ignore("full_mask");
  c.ignore("mha_type_id");
  const Array scale = c.weights("bert_embeddings_layernorm_gamma");
  const auto table = [&](std::string_view name) {
    const Array flat = c.weights(name);
    return flat.reshape({divide_evenly(c.b, flat.count(), scale.count(), name), scale.count()});
  };
  const Array words = c[0].require_rank("the tokens", is_packed ? 1 : 2);
  const Dim& tokens = words.size(0);
  Array positions = table("bert_embeddings_position_embeddings"), lengths;
  if (is_packed) {
    c.optional(3);  // Its length is the longest sequence's.
    positions = positions.take(token_places(c[2], tokens).position, 0);
    lengths = sequence_lengths(c[2]).unsqueeze({1});
  } else {
    positions = positions.slice(0, 0, tokens).unsqueeze({1});
    const Array padding = equal(c[2].require_rank("the mask", 2), 0);
    lengths = where(padding, iota(c.b, tokens).unsqueeze({1}), tokens).smallest({0}).transpose({1, 0});
  }
  const Array sum = table("bert_embeddings_word_embeddings").take(words, 0) +
                    table("bert_embeddings_token_type_embeddings").take(c[1], 0) + positions;
  const auto as_output = [&](const Array& x) {
    return x.cast(c.flag("output_fp16") ? DType::f16 : DType::f32).unsqueeze({x.rank(), x.rank() + 1});
  };
  return Arrays{as_output(layer_norm(sum, scale, c.weights("bert_embeddings_layernorm_beta"), -1, kEpsilon)),
                is_megatron ? as_output(sum) : lengths.cast(DType::i32)};
}

/// Some versions take [1, features, tokens, 1]. The second result is the sum before it is normalised.
Results skip_layer_norm(Call& c) {
  const std::string_view version = read_plugin_version(c, {"1", "2", "3", "4", "5", "6", "7", "8"});
  const bool interleaved = version == "3" || version == "4" || version == "7" || version == "8";
  c.ignore("type_id");
  c.ignore("ld");  // The weights' length says the same.
  const Array sum = (c[0].wide() + c[1].require_rank("the skip", c[0].rank()).wide()).stored();
  const Array scale = c.weights("gamma");
  Array rows = interleaved ? sum.require_rank("the input", 4).channels_last() : sum;
  // A batch of sequences of any lengths has one axis in place of two.
  if (!interleaved)
    rows = sum.reshape({divide_evenly(c.b, sum.count(), scale.count(), "the input's size"), scale.count()});
  if (c.has_attribute("bias")) rows = biased(rows, c.weights("bias").cast(rows.dtype()));
  const Array normal = layer_norm(rows, scale, c.weights("beta"), -1, kEpsilon).cast(c[0].dtype());
  return Arrays{interleaved ? normal.channels_first() : normal.reshape(sum.shape()), sum.cast(c[0].dtype())};
}

/// Of [3, tokens, heads, size]. The offsets are at that input, and the next is as long as the longest sequence.
Array packed_context(Call& c, const Array& qkv, size_t offsets) {
  const Dim longest = c[offsets + 1].require_rank("max_seqlen", 1).size(0);
  const Array context = packed_attention(c, {qkv.at(0, 0), qkv.at(0, 1), qkv.at(0, 2)}, c[offsets], longest);
  return context.regroup(1, 3, {qkv.size(2) * qkv.size(3)});
}

/// The features are [heads, query or key or value, head size]. The interleaved form takes [1, features, tokens, 1],
/// and has the first two of those the other way round.
Results qkv_to_context(Call& c) {
  const std::string_view version = read_plugin_version(c, {"1", "2", "3", "4", "5", "6"});
  for (const std::string_view name : {"type_id", "dq_probs", "use_int8_scale_max"}) c.ignore(name);
  const int64_t hidden = c.positive("hidden_size"), heads = c.positive("num_heads");
  const int64_t size = divide_evenly(c.b, hidden, heads, "hidden_size").value();
  const bool has_mask = c.flag("has_mask", c.has(1));
  c.optional(1);  // A mask may be given and not used.
  if (version == "3" || version == "6") {
    const Array qkv = c[0].reshape({3, heads, size, c[0].require_rank("the input", 4).size(2)}).move_axis(3, 1);
    return packed_context(c, qkv, 1).transpose({1, 0}).unsqueeze({0, 3});
  }
  if (c.flag("var_seqlen")) {
    const Array qkv = c[0].reshape({c[0].size(0), heads, 3, size}).move_axis(2, 0);
    return packed_context(c, qkv, 2).unsqueeze(axis_range(2, c[0].rank()));
  }
  const Array rows = rows_of(c[0]);
  require_equal(c.b, rows.size(2), 3 * hidden, "the number of features");
  const Array qkv = rows.regroup(2, 3, {heads, 3, size}).transpose({3, 1, 2, 0, 4});
  const Array key_lengths = has_mask ? c[1].reshape({rows.size(1)}).cast(DType::i64) : Array();
  const Array context =
      convert_as(c, "Attention", {qkv.at(0, 0), qkv.at(0, 1), qkv.at(0, 2), {}, {}, {}, key_lengths})[0];
  return with_rank_of(context.move_axis(2, 0).regroup(2, 4, {hidden}), c[0]);
}

Results gelu(Call& c) {
  read_plugin_version(c, {"1"});
  c.ignore("type_id");
  if (!c.has_attribute("bias")) return c[0].apply(Opcode::gelu_tanh);
  const Array bias = c.weights("bias").cast(c[0].dtype());
  const Array sum =
      biased(c[0].reshape({divide_evenly(c.b, c[0].count(), bias.count(), "the input's size"), bias.count()}), bias);
  return sum.stored().apply(Opcode::gelu_tanh).reshape(c[0].shape());
}

Results fully_connected(Call& c) {
  read_plugin_version(c, {"1"});
  c.ignore("type_id");
  const Array rows = rows_of(c[0]);
  const Array weights = c.weights("W").cast(rows.dtype()).reshape({rows.size(2), c.positive("out_dims")});
  return with_rank_of(matmul(rows, weights), c[0]);
}

constexpr Entry kTable[] = {
    {"CustomEmbLayerNormPluginDynamic", embed_layer_norm},
    {"CustomFCPluginDynamic", fully_connected},
    {"CustomGeluPluginDynamic", gelu},
    {"CustomQKVToContextPluginDynamic", qkv_to_context},
    {"CustomSkipLayerNormPluginDynamic", skip_layer_norm},
};

}  // namespace

Table bert_plugin_table() { return kTable; }

}  // namespace camshaft::core::onnx
