// A model's inputs and outputs as it declares them, and the symbols that the inputs' sizes become.
#pragma once

#include "import/onnx/scope.h"

namespace camshaft::core::onnx {

void require_tensor(const ValueProto& value);
/// Without the weights, and with the sizes that `options` fixes.
std::vector<TensorInfo> input_infos(const GraphProto& graph, const ImportOptions& options);
/// Of rank 0 if it declares no shape.
TensorInfo output_info(const ValueProto& output);
/// Gives an item for each of the model's inputs, which is nothing for a weight.
Items add_inputs(GraphBuilder& b, Import& import);

}  // namespace camshaft::core::onnx
