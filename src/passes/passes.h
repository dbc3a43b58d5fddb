// The passes, one to a file. Each keeps the graph's meaning, covers its sub-graphs, and takes near-linear time.
#pragma once

#include "passes/pipeline.h"

namespace camshaft::core::passes {

/// Replaces composite ops that the device does not keep whole.
Graph decompose(const Graph& graph, const KeepsWhole& keeps_whole);
/// Moves reshapes and transposes below the elementwise maths that reads them, next to the op that it can fuse with.
Graph sink_views(const Graph& graph);
/// Merges elementwise maths into single Maps, and into the prologues and epilogues of `ops::Fused`.
Graph fuse_elementwise(const Graph& graph);
/// Orders nodes so that each directly follows what it reads, wherever that is possible.
Graph schedule(const Graph& graph);

}  // namespace camshaft::core::passes
