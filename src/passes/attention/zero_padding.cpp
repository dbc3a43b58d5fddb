// What `skip_padding` means, on every device. Hidden tokens then reach no output, so `pack_tokens` may drop them.
#include <algorithm>
#include <cmath>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "passes/analysis/strides.h"
#include "passes/attention/attention_passes.h"
#include "passes/attention/tokens.h"

namespace camshaft::core::passes {
namespace {

/// Models hide tokens with -10,000 or less, which BF16 rounds to this.
constexpr double kMildestMask = -9984;

class ZeroPadding {
 public:
  explicit ZeroPadding(const Graph& graph)
      : graph_(graph), is_activation_(find_activations(graph)), b_(builder_like(graph)), copies_(graph), axes_(graph) {}

  Graph run() {
    for (const NamedValue& input : graph_.inputs())
      copies_[input.value] = b_.input(input.name, graph_.type(input.value));
    for (const Node& node : graph_.nodes()) visit(node);
    for (const NamedValue& output : graph_.outputs()) {
      const Node* producer = graph_.producer(output.value);
      b_.set_origin(producer != nullptr ? producer->origin : Origin{});
      b_.output(output.name, zeroed(output.value));
    }
    return b_.finish();
  }

 private:
  const Shape& shape(Value value) const { return graph_.type(value).shape; }

  /// Whether it is attention with a mask for each sequence, over the batch of the first such.
  bool hides_padding(const Node& node) {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention == nullptr || attention->key_lengths || !attention->has_bias(node.inputs.size())) return false;
    const Shape &keys = shape(node.inputs[1]), &bias = shape(node.inputs[3]);
    if (is_activation_[node.inputs[3]] || b_.is_known(copies_[node.inputs[3]]) || bias[0] != keys[0] ||
        bias[3] != keys[2])
      return false;
    if (!batch_ && shape(node.inputs[0])[2] == keys[2]) batch_ = {keys[0], keys[2]};
    return batch_ && batch_->is_at(keys, kByHead);
  }

  void visit(const Node& node) {
    b_.set_origin(node.origin);
    Op op = node.op;
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(copies_[input]);
    if (hides_padding(node)) {
      op = hiding_completely(*node.op.as<ops::Attention>(), inputs[3]);
      if (batch_->is_at(shape(node.inputs[0]), kByHead)) axes_[node.outputs[0]] = kByHead;
    } else {
      for (size_t i = 0; i < token_inputs(node); ++i) {
        const std::optional<TokenAxes>& axes = axes_[node.inputs[i]];
        if (axes && !axes_[node.outputs[0]]) axes_[node.outputs[0]] = batch_->of_result(graph_, node, *axes);
      }
    }
    const Values outputs = b_.add(op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) copies_[node.outputs[i]] = outputs[i];
  }

  ops::Attention hiding_completely(ops::Attention op, Value& bias) {
    const Value is_hidden = ops::apply(b_, Opcode::less_equal, bias, kMildestMask);
    bias = ops::apply(b_, Opcode::select, {is_hidden, ops::scalar(b_, b_.dtype(bias), -INFINITY), bias});
    if (std::ranges::count(masks_, is_hidden) == 0) masks_.push_back(is_hidden);
    op.zero_masked_rows = true;
    if (!op.has_mask_level()) op.mask_level = -INFINITY;
    return op;
  }

  /// An output, with zeros at the tokens that every mask hides from every query.
  Value zeroed(Value output) {
    const std::optional<TokenAxes>& axes = axes_[output];
    if (!axes) return copies_[output];
    Value is_padding;
    for (const Value mask : masks_) {
      const bool is_by_key = b_.shape(mask)[1] == 1 && b_.shape(mask)[2] == 1;
      const Value from_all = is_by_key ? mask : b_.add1(ops::Reduce{ops::Reduce::Kind::min, {1, 2}}, {mask});
      is_padding = is_padding ? ops::apply(b_, Opcode::bit_and, {is_padding, from_all}) : from_all;
    }
    is_padding = reshaped(b_, is_padding, {batch_->batches, batch_->length});
    if (axes->position < axes->batch) is_padding = transposed(b_, is_padding, {1, 0});
    Shape sizes(shape(output).size(), 1);
    sizes[axes->batch] = shape(output)[axes->batch];
    sizes[axes->position] = shape(output)[axes->position];
    const Value zero = ops::scalar(b_, graph_.type(output).dtype, 0);
    return ops::apply(b_, Opcode::select, {reshaped(b_, is_padding, sizes), zero, copies_[output]});
  }

  const Graph& graph_;
  const PerValue<bool> is_activation_;
  GraphBuilder b_;
  PerValue<Value> copies_;
  /// Where the values after attention have their tokens.
  PerValue<std::optional<TokenAxes>> axes_;
  std::optional<Batch> batch_;
  Values masks_;
};

}  // namespace

Graph zero_padding(const Graph& graph) { return ZeroPadding(graph).run(); }

}  // namespace camshaft::core::passes
