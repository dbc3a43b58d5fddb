// The description of either kind of attention, from which every attention family starts.
#pragma once

#include "backends/cuda/operands/post_op.h"
#include "backends/cuda/rotary/rotation.h"
#include "ops/flex_attention.h"

namespace camshaft::core::cuda {

struct AttentionDesc {
  /// Whether some family takes the op with these inputs.
  static bool is_supported(const Op& op, std::span<const Type> inputs, const Target& target);
  /// Nothing unless the layer is such an attention, alone or with a tail.
  static std::optional<AttentionDesc> of(const Problem& layer, const Target& target);
  /// Nothing unless the chain is the rotary embedding of the queries, and then their attention.
  static std::optional<AttentionDesc> of_rotated(const Problem& chain, const Target& target);

  /// Whether some queries see fewer keys than others, or some sequences have fewer queries.
  bool is_uneven() const { return op.core.causal || op.has_block_mask || op.packs_queries; }
  /// About how many keys a block of that many queries visits.
  double visited_keys(Symbols symbols, int block_queries) const;
  /// About how many registers the mask and the bias take for a tile of 16 queries and that many keys.
  int score_registers(int tile_keys) const;
  /// Whether tiles of keys must start at a multiple of their size.
  bool aligns_tiles() const { return op.key_columns > 0 && op.packed.empty(); }

  /// A spec with what attention/visibility.cuh, bias.cuh and score.cuh need, for steps of `step_keys` keys.
  KernelSpec spec(std::string skeleton, int step_keys) const;
  /// Adds what attention/softmax.cuh needs.
  void declare_softmax(KernelSpec& spec, int tile_keys, int value_columns, int key_warps) const;

  PostOp layer;
  ops::FlexAttention op = {};
  /// In the order of `op`.
  std::vector<Bound> inputs = {};
  Bound output = {};
  /// Those of the scores.
  Dim batches = {}, heads = {}, queries = {}, keys = {};
  int depth = 0, value_depth = 0;
  /// What is still to be done to the queries. Its operands have their axes.
  std::optional<Rotation> rotation = {};

 private:
  std::span<const Bound> bias_operands() const { return std::span(inputs).subspan(op.inputs().first_operand); }
  const Expr& shown_bias() const { return op.has_block_mask ? op.shown_bias : op.bias; }
};

}  // namespace camshaft::core::cuda
