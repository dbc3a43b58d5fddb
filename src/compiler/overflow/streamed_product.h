#pragma once

#include <optional>

#include "compiler/compile_plan.h"

namespace camshaft::core {

/// A few FP32 rows by the weights of a large linear layer, which are read where they lie and in the type that they are
/// stored in. Nothing for other nodes.
std::optional<Tensor> streamed_product(const Graph& graph, const Node& node, const std::function<Tensor()>& rows,
                                       const Backends& host);

}  // namespace camshaft::core
