#pragma once

#include "passes/precision/targets.h"

namespace camshaft::core::passes {

/// Whether `pack_weights` takes the node, as a linear layer.
bool packs_weights(const Graph& graph, const Node& node, const Targets& targets);

/// Rounds the weights of linear layers and embeddings to the options' `weight_precision`. A table that is also a
/// linear layer's weights is stored once.
Graph pack_weights(const Graph& graph, const Targets& targets);

}  // namespace camshaft::core::passes
