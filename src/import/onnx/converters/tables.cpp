#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {

const std::map<std::string_view, Converter>& all_converters() {
  static const auto converters = [] {
    std::map<std::string_view, Converter> all;
    for (const Table table : {attention_table(), control_flow_table(), convolution_table(), elementwise_table(),
                              indexing_table(), matrix_table(), microsoft_table(), normalization_table(),
                              quantization_table(), recurrent_table(), reduction_table(), resize_table(),
                              sampling_table(), sequence_table(), shape_table(), signal_table(), source_table()}) {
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

std::string why_unsupported(std::string_view type) {
  if (type.starts_with("String") || type == "RegexFullMatch") return "operators on strings are not supported";
  if (type.starts_with("ai.onnx.preview.training."))
    return "training operators are not supported; export for inference";
  if (type == "ImageDecoder") return "image files are not decoded; give the model their pixels";
  return "this operator is not supported";
}

}  // namespace camshaft::core::onnx
