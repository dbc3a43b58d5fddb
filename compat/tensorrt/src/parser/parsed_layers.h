#pragma once

#include "lowering/lowering.h"

namespace camshaft::trt {

/// Adds the layer for an ONNX node or weight. Common nodes get TensorRT's class, with fields that describe them; the
/// rest are of type ONNX_NODE.
ILayer& add_parsed_layer(INetworkDefinition& network, ParsedNode parsed, const std::vector<ITensor*>& inputs);

/// Lowers a parsed layer by TensorRT's rule for its fields, in place of its node.
Values lower_by_fields(Lowering& lowering, const ILayer& layer, Operands inputs);

}  // namespace camshaft::trt
