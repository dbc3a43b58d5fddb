// The passes for attention and the layers around it, beside `recognize_attention` and `recognize_causal`.
#pragma once

#include "passes/pipeline.h"

namespace camshaft::core::passes {

/// Lets the heads of a group read the same keys and values, where the model repeats them for each head.
Graph share_key_groups(const Graph& graph);
/// Turns the spelled-out forms of a rotary embedding, with any RMS norm before it, into `ops::Rotary`.
Graph recognize_rotary(const Graph& graph);
/// Splits a linear layer whose halves are multiplied together, so that the product is the second half's epilogue.
Graph split_gates(const Graph& graph);
/// For the option `skip_padding`: makes masks hide their tokens completely, and zeroes what those tokens give.
Graph zero_padding(const Graph& graph);

/// Gives attention the expression of its bias and the summary of its mask, as `ops::FlexAttention`.
Graph fuse_attention_bias(const Graph& graph, const KeepsWhole& keeps_whole);
/// Packs the tokens that matter together, so that layers can skip the others.
Graph pack_tokens(const Graph& graph);
/// Does the small maths that makes a norm's gain or shift, such as `1 + scale`, in the norm's own epilogue.
Graph inline_modulation(const Graph& graph);

}  // namespace camshaft::core::passes
