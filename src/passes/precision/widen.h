#pragma once

#include "ir/graph.h"

namespace camshaft::core::passes {

/// The graph with FP32 in place of FP16 and BF16, inputs and outputs included. It has one more input, a scalar that
/// multiplies each value that its 16-bit type could not hold: 1 gives the true results, and infinity those of an
/// overflow. It throws for ops whose meaning depends on the type.
Graph widen(const Graph& graph);

/// Whether the graph as written works in FP16 or BF16: its GEMMs do, or it has only other such maths.
bool computes_in_halves(const Graph& graph);

}  // namespace camshaft::core::passes
