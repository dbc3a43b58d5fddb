// Why fusion stopped where it did. Each reason is made a node's origin, in place of its names, so that fusing and
// lowering carry it to the layer that it concerns, and drop it if the node comes to need no layer.
#pragma once

#include "passes/pipeline.h"

namespace camshaft::core::passes {

/// What `fuse` gives, with reasons for origins.
Graph fuse_with_diagnostics(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole);

/// Before `decompose`: clears the origins, and leaves a reason for the parts of each composite op to inherit.
Graph note_composites(const Graph& graph);
/// Before `fuse_elementwise`, which may be turned off.
Graph diagnose_fusion(const Graph& graph, bool fuses_elementwise);

}  // namespace camshaft::core::passes
