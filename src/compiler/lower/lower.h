#pragma once

#include "passes/fusion/fusion_diagnostics.h"
#include "runtime/program.h"

namespace camshaft::core {

/// Turns a fused graph into layers over buffers: views become strides, concatenations and slice assignments become
/// writes, and If and Loop become jumps between blocks. Each layer gets the `diagnostics` of its node.
Program lower(const Graph& graph, bool allow_tf32, const passes::FusionDiagnostics& diagnostics = {});

}  // namespace camshaft::core
