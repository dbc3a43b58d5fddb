// TensorRT's plugins for BERT. Their activations are [tokens, batch, features, 1, 1]. The types that their fields name
// choose among TensorRT's kernels, and decide nothing here.
#include <cmath>

#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/matmul.h"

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

/// Its second result is each sequence's length, [batch, 1], which the attention plugin takes as its mask.
Results embed_layer_norm(Call& c) {
  read_plugin_version(c, {"1", "4"});
  c.ignore("full_mask");
  c.ignore("mha_type_id");
  const Array scale = c.weights("bert_embeddings_layernorm_gamma");
  const auto table = [&](std::string_view name) {
    const Array flat = c.weights(name);
    return flat.reshape({divide_evenly(c.b, flat.count(), scale.count(), name), scale.count()});
  };
  const Array words = c[0].require_rank("the tokens", 2);
  const Dim& tokens = words.size(0);
  const Array positions = table("bert_embeddings_position_embeddings").slice(0, 0, tokens).unsqueeze({1});
  const Array sum = table("bert_embeddings_word_embeddings").take(words, 0) +
                    table("bert_embeddings_token_type_embeddings").take(c[1], 0) + positions;
  const Array normal = layer_norm(sum, scale, c.weights("bert_embeddings_layernorm_beta"), -1, kEpsilon);
  const Array padding = equal(c[2].require_rank("the mask", 2), 0);
  const Array lengths = where(padding, iota(c.b, tokens).unsqueeze({1}), tokens).smallest({0});
  return Arrays{normal.cast(c.flag("output_fp16") ? DType::f16 : DType::f32).unsqueeze({3, 4}),
                lengths.cast(DType::i32).transpose({1, 0})};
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

/// The features are [heads, query or key or value, head size].
Results qkv_to_context(Call& c) {
  read_plugin_version(c, {"1", "2", "4", "5"});
  if (c.flag("var_seqlen")) fail("var_seqlen is not supported; pad the sequences to one length");
  for (const std::string_view name : {"type_id", "dq_probs", "use_int8_scale_max"}) c.ignore(name);
  const int64_t hidden = c.positive("hidden_size"), heads = c.positive("num_heads");
  const int64_t size = divide_evenly(c.b, hidden, heads, "hidden_size").value();
  const Array rows = rows_of(c[0]);
  require_equal(c.b, rows.size(2), 3 * hidden, "the number of features");
  const Array packed = rows.regroup(2, 3, {heads, 3, size}).transpose({3, 1, 2, 0, 4});
  Arrays inputs = {packed.at(0, 1), packed.at(0, 2)};
  ops::Attention attention{1 / std::sqrt(static_cast<double>(size))};
  const Array lengths = c.optional(1);
  if (c.flag("has_mask", c.has(1))) {
    require_equal(c.b, lengths.count(), rows.size(1), "the number of sequence lengths");
    const Array is_token = iota(c.b, rows.size(0)) < lengths.cast(DType::i64).reshape({rows.size(1), 1, 1, 1});
    inputs.push_back(where(is_token, full(c.b, rows.dtype(), {}, 0), -INFINITY));
    attention.zero_masked_rows = true;
  }
  const Array context = packed.at(0, 0).through(attention, inputs);
  return with_rank_of(context.move_axis(2, 0).regroup(2, 4, {hidden}), c[0]);
}

Results gelu(Call& c) {
  read_plugin_version(c, {"1"});
  c.ignore("type_id");
  if (!c.has_attribute("bias")) return c[0].apply(Opcode::gelu_tanh);
  const Array sum = biased(rows_of(c[0]), c.weights("bias").cast(c[0].dtype()));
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
