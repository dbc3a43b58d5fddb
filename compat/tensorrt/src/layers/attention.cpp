// The layers of a transformer that TensorRT 11 added.
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

std::string form_name(AttentionIOForm form) {
  return form == AttentionIOForm::kPACKED_NHD ? "packed_nhd" : "padded_bhnd";
}

}  // namespace

Values lower(const LayerContext& s, const IAttention& layer) {
  constexpr const char* kCausalKinds[] = {"none", "upper_left", "lower_right"};
  constexpr const char* kNormalizations[] = {"none", "softmax"};
  constexpr size_t kMask = 3, kScale = 4, kQueryLengths = 5, kKeyLengths = 6;
  s.require_explicit_batch();
  if (layer.getNbRanks() != 1) fail("num_ranks is not supported");
  Attributes attributes = {{"scale", 1.0},
                           {"causal_kind", look_up(kCausalKinds, layer.getCausalKind())},
                           {"TRT_normalization_op", look_up(kNormalizations, layer.getNormalizationOperation())},
                           {"query_form", form_name(layer.getQueryForm())},
                           {"kv_form", form_name(layer.getKeyValueForm())}};
  if (s.has(kScale)) {
    const DataType type = layer.getNormalizationQuantizeToType();
    if (type != DataType::kFP8 && type != DataType::kINT8)
      fail("its normalization_quantize_to_type must be FP8 or INT8");
    attributes["normalization_quantize_to_type"] = onnx_type_number(type);
  }
  const Values x = s.promoted({s[0], s[1], s[2]});
  const Operands inputs = {x[0],
                           x[1],
                           x[2],
                           s.optional(kMask),
                           {},
                           {},
                           s.optional(kQueryLengths),
                           s.optional(kKeyLengths),
                           s.optional(kScale)};
  return {s.op("TRT_Attention", inputs, attributes)};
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
  return {s.op("TRT_KVCacheUpdate", {s[0], s[1], s[2], s.optional(3)},
               {{"update_form", form_name(layer.getUpdateForm())}})};
}

}  // namespace camshaft::trt
