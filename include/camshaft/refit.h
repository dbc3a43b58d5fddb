// Giving an engine other weights without tuning it again.
//
// Write the weights that may change as inputs of a `Graph`, and keep that graph. `with_weights` makes them constants,
// so they are folded and packed as any others are.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "camshaft/engine.h"
#include "camshaft/graph.h"

namespace camshaft {

/// `graph`, with a copy of each tensor in place of the input of that name, whose type and shape it must have.
CAMSHAFT_API Graph with_weights(const Graph& graph, const std::map<std::string, Tensor>& weights);

/// Builds for the device of `earlier`, with its tactics and compiled kernels.
/// A profile whose layers have changed is tuned again.
CAMSHAFT_API Engine rebuild(const Engine& earlier, const Graph& graph, const BuildOptions& options = {});

/// What the outputs need of a graph, before any optimisation.
CAMSHAFT_API std::string serialize_graph(const Graph& graph);
/// Refuses damaged bytes. The result can be given weights and built.
CAMSHAFT_API Graph deserialize_graph(std::string_view bytes);

}  // namespace camshaft
