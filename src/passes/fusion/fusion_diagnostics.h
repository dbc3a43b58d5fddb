// Why fusion stopped where it did, for `explain`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace camshaft::core::passes {

/// By node of a fused graph or its sub-graphs: a sentence for each fusion that it could not have. For a node that is
/// usually free, such as a reshape, they say why it is a copy, and hold only if lowering makes it one.
using FusionDiagnostics = std::map<const Node*, std::vector<std::string>>;

/// `fused` is what `fuse` made of `portable`, with the passes in `disabled` turned off.
FusionDiagnostics diagnose_fusion(const Graph& portable, const Graph& fused, const std::vector<std::string>& disabled);

}  // namespace camshaft::core::passes
