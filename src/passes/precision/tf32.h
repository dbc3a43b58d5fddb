#pragma once

#include "ir/graph.h"

namespace camshaft::core::passes {

/// For a device without TF32: rounds the FP32 operands of GEMMs to its 11 significant bits.
Graph round_to_tf32(const Graph& graph);

}  // namespace camshaft::core::passes
