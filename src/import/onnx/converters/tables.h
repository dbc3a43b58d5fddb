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
Table legacy_table();
Table matrix_table();
Table normalization_table();
Table packed_weight_table();
Table quantization_table();
Table recurrent_table();
Table reduction_table();
Table resize_table();
Table sampling_table();
Table sequence_table();
Table shape_table();
Table signal_table();
Table source_table();

// What ONNX Runtime's optimisers and quantisers write.
Table blocked_table();
Table fused_attention_table();
Table fused_table();
Table ordered_table();
Table packing_table();
Table grouped_attention_table();
Table quantized_table();
Table small_weights_table();

// TensorRT's stock plugins and its own operators.
Table attention_layer_table();
Table bert_plugin_table();
Table block_scaled_table();
Table suppression_plugin_table();
Table vision_plugin_table();

const std::map<std::string_view, Converter>& all_converters();
/// Null for an unsupported operator.
Converter find_converter(std::string_view type);
/// Null unless `type`, which has no domain, is one of TensorRT's stock plugins. Exporters put them in any domain.
Converter find_stock_plugin(std::string_view type);
std::string why_unsupported(std::string_view type);

/// The results of the operator `type`, in its newest form. It reads `attributes` first, and then the node's own.
Arrays convert_as(Call& c, std::string_view type, const Arrays& inputs, std::vector<AttributeProto> attributes = {});
/// Returns a plugin's `plugin_version`, which must be among `versions`. The first is the default.
std::string_view read_plugin_version(Call& c, std::initializer_list<std::string_view> versions);

}  // namespace camshaft::core::onnx
