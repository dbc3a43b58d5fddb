#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {

const std::map<std::string_view, Converter>& all_converters() {
  static const auto converters = [] {
    std::map<std::string_view, Converter> all;
    for (const Table table :
         {attention_table(),     control_flow_table(),     convolution_table(),     elementwise_table(),
          indexing_table(),      legacy_table(),           matrix_table(),          normalization_table(),
          quantization_table(),  recurrent_table(),        reduction_table(),       resize_table(),
          sampling_table(),      sequence_table(),         shape_table(),           signal_table(),
          source_table(),        blocked_table(),          fused_attention_table(), fused_table(),
          ordered_table(),       packing_table(),          quantized_table(),       small_weights_table(),
          packed_weight_table(), grouped_attention_table()}) {
      for (const Entry& entry : table) all.emplace(entry.type, entry.convert);
    }
    return all;
  }();
  return converters;
}

Converter find_converter(std::string_view type) {
  const auto found = all_converters().find(type);
  return found != all_converters().end() ? found->second : nullptr;
}

Converter find_stock_plugin(std::string_view type) {
  for (const Table table : {attention_layer_table(), bert_plugin_table(), block_scaled_table(),
                            suppression_plugin_table(), vision_plugin_table()}) {
    for (const Entry& entry : table) {
      if (entry.type == type) return entry.convert;
    }
  }
  return nullptr;
}

Arrays convert_as(Call& c, std::string_view type, const Arrays& inputs, std::vector<AttributeProto> attributes) {
  Call part(c, type, kNewestOpset, inputs, std::move(attributes));
  Arrays results;
  for (const Item& item : all_converters().at(type)(part).items)
    results.push_back(item.arrays.empty() ? Array() : item.arrays[0]);
  return results;
}

std::string_view read_plugin_version(Call& c, std::initializer_list<std::string_view> versions) {
  c.ignore("plugin_namespace");  // These two serve to find a plugin in TensorRT's registry.
  c.ignore("name");
  return c.choice("plugin_version", versions);
}

std::string why_unsupported(std::string_view type) {
  constexpr std::string_view kUseProvider =
      "run the model in ONNX Runtime after camshaft.ort.register(), where Camshaft's provider takes the other nodes";
  if (type.starts_with("ai.onnx.ml.")) {
    return fmt::format("the operators of ai.onnx.ml, such as tree ensembles, are not supported; {}", kUseProvider);
  }
  if (type.starts_with("com.microsoft.") && (type.ends_with("Search") || type.ends_with(".Sampling")))
    return "generation loops are not supported inside a model; give the decoder itself to camshaft.Generator";
  if (type.ends_with("PagedAttention")) {
    return "caches in pages are not supported; export the decoder with GroupQueryAttention, and give it to "
           "camshaft.Generator";
  }
  if (type.starts_with("com.microsoft.")) return fmt::format("this operator is not supported; {}", kUseProvider);
  if (type.starts_with("String") || type == "RegexFullMatch") return "operators on strings are not supported";
  if (type.starts_with("ai.onnx.preview.training."))
    return "training operators are not supported; export for inference";
  if (type == "ImageDecoder") return "image files are not decoded; give the model their pixels";
  return "this operator is not supported";
}

}  // namespace camshaft::core::onnx
