#pragma once

#include "runtime/program.h"

namespace camshaft::core {

/// Turns a fused graph into layers over buffers: views become strides, concatenations and slice assignments become
/// writes, and If and Loop become jumps between blocks.
Program lower(const Graph& graph, bool allow_tf32);

}  // namespace camshaft::core
