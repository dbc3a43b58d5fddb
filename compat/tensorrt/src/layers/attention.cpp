// The layers of a transformer that TensorRT 11 added.
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

void require_padded(AttentionIOForm form) {
  if (form != AttentionIOForm::kPADDED_BHND) fail("the form {} is not supported", name_of_enum(form));
}

}  // namespace

Values lower(const LayerContext& s, const IAttention& layer) {
  s.require_explicit_batch();
  require_padded(layer.getQueryForm());
  require_padded(layer.getKeyValueForm());
  if (layer.getNormalizationOperation() != AttentionNormalizationOp::kSOFTMAX) fail("its norm_op must be SOFTMAX");
  if (layer.getNbRanks() != 1) fail("num_ranks is not supported");
  if (layer.getQueryLengths() != nullptr) fail("query_lengths is not supported");
  if (layer.getNormalizationQuantizeScale() != nullptr) fail("normalization_quantize_scale is not supported");
  const Values x = s.promoted({s[0], s[1], s[2]});
  if (s.rank(x[0]) != 4 || s.rank(x[1]) != 4) fail("its query and key must be [B, heads, tokens, size]");

  // ONNX aligns a causal mask with the last key if it is given the keys' lengths, and else with the first.
  constexpr size_t kMask = 3, kLengths = 6;
  const CausalMaskKind causal = layer.getCausalKind();
  Operands inputs = {x[0], x[1], x[2], {}, {}, {}, {}};
  if (s.has(kMask)) inputs[kMask] = s[kMask];
  if (s.has(kLengths)) {
    if (causal == CausalMaskKind::kUPPER_LEFT) fail("key_value_lengths is not supported with an UPPER_LEFT mask");
    inputs[kLengths] = s.sizes(kLengths);
  } else if (causal == CausalMaskKind::kLOWER_RIGHT) {
    const Value surplus = s.op("Sub", {s.size(x[1], 2), s.size(x[0], 2)});
    if (known_integers(s.graph, surplus) != Ints{0})
      inputs[kLengths] = s.op("Expand", {s.size(x[1], 2), s.shape(x[1], 0, 1)});
  }
  return {s.op("Attention", inputs, {{"scale", 1.0}, {"is_causal", int64_t{causal != CausalMaskKind::kNONE}}})};
}

Values lower(const LayerContext& s, const IRotaryEmbeddingLayer& layer) {
  s.require_explicit_batch();
  Operands inputs = {s[0], s.cast(s[1], s.dtype(s[0])), s.cast(s[2], s.dtype(s[0]))};
  if (s.has(3)) inputs.push_back(s.sizes(3));
  return {s.op("RotaryEmbedding", inputs,
               {{"interleaved", int64_t{layer.getInterleaved()}},
                {"rotary_embedding_dim", int64_t{layer.getRotaryEmbeddingDim()}}})};
}

Values lower(const LayerContext& s, const IKVCacheUpdateLayer& layer) {
  require_padded(layer.getUpdateForm());
  if (layer.getUpdateLengths() != nullptr) fail("update_lengths is not supported");
  return {s.op("TensorScatter", {s[0], s[1], s.sizes(2)})};
}

}  // namespace camshaft::trt
