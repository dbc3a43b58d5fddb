#pragma once

#include "passes/precision/targets.h"

namespace camshaft::core::passes {

/// Gives attention FP8 queries, keys and values, where it is to be fp8 and is long enough to gain. `targets` must have
/// measured `measured`, from which `quantize` made `graph`.
Graph quantize_attention(const Graph& graph, const Graph& measured, const Targets& targets);

}  // namespace camshaft::core::passes
