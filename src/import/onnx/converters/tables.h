// Each family of operators is one file of converter functions, which exports a table of them.
#pragma once

#include <map>
#include <span>

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

constexpr int64_t kNewestOpset = 28;

using Converter = Results (*)(Call&);

struct Entry {
  /// With its domain, unless that is the default one.
  std::string_view type;
  Converter convert;
};
using Table = std::span<const Entry>;

Table attention_table();
Table control_flow_table();
Table convolution_table();
Table elementwise_table();
Table indexing_table();
Table matrix_table();
Table microsoft_table();
Table normalization_table();
Table quantization_table();
Table recurrent_table();
Table reduction_table();
Table resize_table();
Table sampling_table();
Table sequence_table();
Table shape_table();
Table signal_table();
Table source_table();

const std::map<std::string_view, Converter>& all_converters();
/// Null for an unsupported operator.
Converter find_converter(std::string_view type);
std::string why_unsupported(std::string_view type);

}  // namespace camshaft::core::onnx
