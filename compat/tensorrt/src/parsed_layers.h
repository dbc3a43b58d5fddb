#pragma once

#include "network_state.h"

namespace camshaft::trt {

/// Adds the layer for an ONNX node or weight. Common nodes get TensorRT's class, with fields that describe them; the
/// rest are of type ONNX_NODE.
ILayer& add_parsed_layer(INetworkDefinition& network, ParsedNode parsed, const std::vector<ITensor*>& inputs);

}  // namespace camshaft::trt
