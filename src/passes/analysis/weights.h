// Weights: constants, and the views, scalings and concatenations of them that passes add. Those stay as nodes until
// the precision is known, so that each weight is copied once.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace camshaft::core::passes {

/// Whether `value` is a few views, Maps and concatenations away from constants, with no broadcast.
bool is_weight(const Graph& graph, Value value);
/// The elements of a value for which `is_weight` holds. Mapped constants that it copies from are evicted.
Tensor weight_of(const Graph& graph, Value value);
/// The same values, in FP16 or BF16 where the weight only widens and rearranges constants of that type.
Tensor narrowest_weight_of(const Graph& graph, Value value);
/// Whether the value is a cast of a 16-bit float to FP32.
bool is_widening(const Graph& graph, Value value);
/// Adds the nodes of a weight to another graph, whether or not a rewrite has reached them.
Value copy_weight(GraphBuilder& b, const Graph& graph, Value value);

}  // namespace camshaft::core::passes
