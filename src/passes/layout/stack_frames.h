#pragma once

#include "passes/pipeline.h"

namespace camshaft::core::passes {

/// Turns the convolutions over three axes that `flatten_volumes` has left, and that the device does not keep whole,
/// into ones over two. The frames under their taps are copied side by side, as more channels.
Graph stack_frames(const Graph& graph, const KeepsWhole& keeps_whole);

}  // namespace camshaft::core::passes
