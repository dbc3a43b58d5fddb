#pragma once

#include "ir/graph.h"

namespace camshaft::core::passes {

bool has_eight_bit_product(const Graph& graph);

/// Multiplies out the constants in the maths after each 8-bit product: its scales, its bias, a residual's steps and the
/// result's own. What is left is one factor for each tensor, and one shift.
Graph fold_requantization(const Graph& graph);

}  // namespace camshaft::core::passes
