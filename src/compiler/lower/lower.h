#pragma once

#include "passes/fusion/fusion_diagnostics.h"
#include "runtime/program.h"

namespace camshaft::core {

/// Turns a fused graph into layers over buffers: views become strides, concatenations and slice assignments become
/// writes, and If and Loop become jumps between blocks. Each layer gets the `diagnostics` of its node.
///
/// The last `state_count` outputs feed the last inputs. Where one can be written in place, its input's buffer is marked
/// `is_state`, and no layer writes the output's own.
Program lower(const Graph& graph, bool allow_tf32, const passes::FusionDiagnostics& diagnostics = {},
              size_t state_count = 0);

}  // namespace camshaft::core
