// ONNX's operators, for graphs that are written by hand.
#pragma once

#include <string>

#include "camshaft/graph.h"
#include "ir/builder.h"

namespace camshaft::core::onnx {

/// Adds an operator with its meaning at opset 21, or at its first opset if that is later. An invalid `Value` skips an
/// optional input. Errors give the rule and the values; the caller adds the node's name.
Values add_operator(GraphBuilder& builder, const std::string& type, const Values& inputs,
                    const camshaft::Attributes& attributes, size_t outputs);

}  // namespace camshaft::core::onnx
