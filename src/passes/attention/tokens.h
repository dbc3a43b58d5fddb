// Follows the tokens of a padded batch through the ops that treat each token by itself.
#pragma once

#include <optional>

#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// The axes of a tensor that count sequences, and positions in them. They are equal where a reshape has merged the two.
struct TokenAxes {
  size_t batch = 0, position = 0;

  bool is_merged() const { return batch == position; }
  bool operator==(const TokenAxes&) const = default;
};
/// Those of attention's operands.
constexpr TokenAxes kByHead = {0, 2};

/// A batch of `batches` sequences of `length` tokens.
struct Batch {
  Dim batches, length;

  Dim tokens() const { return batches * length; }
  bool is_at(const Shape& shape, TokenAxes axes) const;
  /// Whether an operand of that shape differs from token to token.
  static bool varies(const Shape& shape, TokenAxes axes) { return shape[axes.batch] != 1 || shape[axes.position] != 1; }
  /// Where the tokens are after a reshape. Nothing if it mixes them with other axes.
  std::optional<TokenAxes> after_reshape(const Shape& from, TokenAxes axes, const Shape& to) const;

  /// Given where the node's result has the tokens: where input `i` has them, or is broadcast along them. Nothing
  /// unless the node treats each token by itself.
  std::optional<TokenAxes> of_input(const Graph& graph, const Node& node, TokenAxes result) const;
  /// The reverse, given where its first input, or any input of elementwise maths, has them.
  std::optional<TokenAxes> of_result(const Graph& graph, const Node& node, TokenAxes input) const;
};

/// How many of the first inputs of a node that treats each token by itself may differ from token to token.
size_t token_inputs(const Node& node);

/// Whether the op multiplies each row of its first input by weights.
bool is_linear(const Graph& graph, const Node& node);
/// For each value, whether a product, a convolution or attention leads to it. Masks are made without one.
PerValue<bool> find_activations(const Graph& graph);

/// For each node of a fused graph that works on packed tokens, the count of the last rows that it may skip.
std::map<const Node*, Value> find_padded_nodes(const Graph& graph);

}  // namespace camshaft::core::passes
