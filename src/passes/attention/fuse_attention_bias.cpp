#include <algorithm>

#include "ir/expr_edit.h"
#include "ops/flex_attention.h"
#include "passes/analysis/walk.h"
#include "passes/attention/attention_passes.h"
#include "passes/attention/bias_expression.h"

namespace camshaft::core::passes {
namespace {

/// So few queries, against other keys, are a decoder's step. That has kernels of its own, and its bias is small.
constexpr int64_t kFewQueries = 16;
/// One sequence this short has nothing worth skipping, and a stored bias spares its kernel a wait for the mask.
constexpr int64_t kShortSequence = 256;

class FuseAttentionBias {
 public:
  FuseAttentionBias(Rewriter& r, const KeepsWhole* keeps_whole) : r_(r), b_(r.builder), keeps_whole_(*keeps_whole) {}

  Values operator()(const Node& node) {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention == nullptr || !attention->has_bias(node.inputs.size())) return {};
    const Shape &q = r_.source.type(node.inputs[0]).shape, &k = r_.source.type(node.inputs[1]).shape;
    const Value stored = r_[node.inputs[3]];
    ops::FlexAttention op{*attention};
    Values inputs = r_[Values(node.inputs.begin(), node.inputs.begin() + 3)];
    Types types;
    for (const Value input : inputs) types.push_back(b_.type(input));
    if (!keeps_whole_ || !keeps_whole_(op, types) || b_.dtype(stored) == DType::f64) return {};
    if (q[0] == 1 && std::max(q[2].upper(), k[2].upper()) <= kShortSequence) return {};
    // An encoder's last layer may have few queries too, but it shares its keys' length with the layers before.
    if (q[2] == k[2]) own_lengths_.push_back(k[2]);
    if (q[2].lower() <= kFewQueries && std::ranges::count(own_lengths_, k[2]) == 0) return {};

    // Every layer of a model reads one bias.
    auto known = biases_.find(stored);
    if (known == biases_.end()) known = biases_.emplace(stored, BiasExpression::of(b_, stored)).first;
    const BiasExpression& bias = known->second;
    if (bias.mask.empty() && bias.operands == Values{stored}) return {};
    if (attention->key_lengths) inputs.push_back(r_[node.inputs.back()]);
    op.bias = bias.whole;
    op.key_columns = bias.key_columns;
    if (!bias.mask.empty()) {
      op.has_block_mask = true;
      op.shown_bias = bias.shown;
      const Values summary = block_mask(bias, k[2]);
      inputs.insert(inputs.end(), summary.begin(), summary.end());
    }
    inputs.insert(inputs.end(), bias.operands.begin(), bias.operands.end());
    return b_.add(op, inputs);
  }

 private:
  Values block_mask(const BiasExpression& bias, const Dim& keys) {
    ops::BlockMask op{.shape = {1, 1, 1, keys}};
    Values inputs;
    op.expr.finish(op.expr.splice(bias.mask, [&](const Instruction& load) {
      inputs.push_back(bias.operands[load.integer]);
      const Shape shape = b_.shape(inputs.back());
      for (size_t axis = 0; axis < 3; ++axis) {
        if (shape[axis] != 1) op.shape[axis] = shape[axis];
      }
      return op.expr.load(std::ssize(inputs) - 1, load.type);
    }));
    return b_.add(op, inputs);
  }

  Rewriter& r_;
  GraphBuilder& b_;
  const KeepsWhole& keeps_whole_;
  std::map<Value, BiasExpression> biases_;
  Shape own_lengths_;
};

}  // namespace

Graph fuse_attention_bias(const Graph& graph, const KeepsWhole& keeps_whole) {
  return rewrite_with<FuseAttentionBias>(graph, &keeps_whole);
}

}  // namespace camshaft::core::passes
