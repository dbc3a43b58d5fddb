#include "passes/attention/tokens.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pack_tokens.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"

namespace camshaft::core::passes {
namespace {

/// The axes along which the op combines or moves elements, if it keeps every axis in its place.
std::optional<Ints> touched_axes(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  const Shape& shape = graph.type(node.outputs[0]).shape;
  if (op.is<ops::Map>()) return Ints{};
  if (const auto* norm = op.as<ops::Norm>()) return norm->axes;
  if (const auto* softmax = op.as<ops::Softmax>()) return softmax->axes;
  if (const auto* reduce = op.as<ops::Reduce>()) return reduce->axes;
  if (const auto* arg = op.as<ops::ArgReduce>()) return Ints{arg->axis};
  if (const auto* concat = op.as<ops::Concat>()) return Ints{concat->axis};
  if (op.is<ops::Rotary>() || is_linear(graph, node)) return Ints{std::ssize(shape) - 1};
  if (!op.is<ops::Slice>() && !op.is<ops::Broadcast>()) return std::nullopt;
  const auto* slice = op.as<ops::Slice>();
  const Shape& input = graph.type(node.inputs[0]).shape;
  Ints axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (slice != nullptr ? !takes_whole_axis(*slice, input, axis) : input[axis] != shape[axis])
      axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

std::optional<TokenAxes> across(const Batch& batch, const Graph& graph, const Node& node, TokenAxes axes,
                                bool is_forward) {
  if (node.outputs.size() != 1 || node.inputs.empty()) return std::nullopt;
  const Shape &input = graph.type(node.inputs[0]).shape, &result = graph.type(node.outputs[0]).shape;
  if (node.op.is<ops::Reshape>())
    return is_forward ? batch.after_reshape(input, axes, result) : batch.after_reshape(result, axes, input);
  if (const auto* transpose = node.op.as<ops::Transpose>()) {
    const Ints order = is_forward ? ops::inverse_order(transpose->order) : transpose->order;
    return TokenAxes{static_cast<size_t>(order[axes.batch]), static_cast<size_t>(order[axes.position])};
  }
  const std::optional<Ints> touched = touched_axes(graph, node);
  const auto is_token_axis = [&](size_t axis) { return axis == axes.batch || axis == axes.position; };
  return touched && std::ranges::none_of(*touched, is_token_axis) ? std::optional(axes) : std::nullopt;
}

/// The output of `ops::PackTokens` that a gather's index is, or is worked out from.
std::optional<size_t> packing_output(const Graph& graph, const Node& gather, const Node& packing) {
  const Value index = trace(graph, gather.inputs.back()).root;
  const Node* maths = graph.producer(index);
  const bool is_derived = maths != nullptr && maths->op.is<ops::Map>();
  for (const Value input : is_derived ? maths->inputs : Values{index}) {
    const auto found = std::ranges::find(packing.outputs, trace(graph, input).root);
    if (found != packing.outputs.end()) return found - packing.outputs.begin();
  }
  return std::nullopt;
}

}  // namespace

bool Batch::is_at(const Shape& shape, TokenAxes axes) const {
  if (std::max(axes.batch, axes.position) >= shape.size()) return false;
  return axes.is_merged() ? shape[axes.batch] == tokens()
                          : shape[axes.batch] == batches && shape[axes.position] == length;
}

std::optional<TokenAxes> Batch::after_reshape(const Shape& from, TokenAxes axes, const Shape& to) const {
  // An axis survives if there is one of its size with as many elements before it.
  const auto find = [&](const Dim& before, const Dim& size, size_t first) -> std::optional<size_t> {
    for (size_t axis = first; axis < to.size(); ++axis) {
      if (to[axis] == size && element_count(std::span(to).first(axis)) == before) return axis;
    }
    return std::nullopt;
  };
  const Dim before_batch = element_count(std::span(from).first(axes.batch));
  const Dim before_position =
      axes.is_merged() ? before_batch * batches : element_count(std::span(from).first(axes.position));
  const std::optional<size_t> batch = find(before_batch, batches, 0);
  const std::optional<size_t> position = find(before_position, length, 0);
  if (batch && position && batch != position) return TokenAxes{*batch, *position};
  const std::optional<size_t> merged = find(before_batch, tokens(), 0);
  if (merged && before_position == before_batch * batches) return TokenAxes{*merged, *merged};
  return std::nullopt;
}

std::optional<TokenAxes> Batch::of_input(const Graph& graph, const Node& node, TokenAxes result) const {
  return across(*this, graph, node, result, false);
}

std::optional<TokenAxes> Batch::of_result(const Graph& graph, const Node& node, TokenAxes input) const {
  return across(*this, graph, node, input, true);
}

size_t token_inputs(const Node& node) {
  return node.op.is<ops::MatMul>() || node.op.is<ops::QuantizedMatMul>() ? 1 : node.inputs.size();
}

bool is_linear(const Graph& graph, const Node& node) {
  if (node.op.is<ops::QuantizedMatMul>()) return true;
  if (!node.op.is<ops::MatMul>() || !is_weight(graph, node.inputs[1])) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return element_count(std::span(weights).first(weights.size() - 2)) == 1;
}

PerValue<bool> find_activations(const Graph& graph) {
  PerValue<bool> found(graph);
  for (const Node& node : graph.nodes()) {
    const bool is_activation = is_linear(graph, node) || node.op.is<ops::Conv>() ||
                               ops::attention_of(node.op) != nullptr ||
                               std::ranges::any_of(node.inputs, [&](Value input) { return found[input]; });
    for (const Value output : node.outputs) found[output] = is_activation;
  }
  return found;
}

std::map<const Node*, Value> find_padded_nodes(const Graph& graph) {
  const auto packing =
      std::ranges::find_if(graph.nodes(), [](const Node& node) { return node.op.is<ops::PackTokens>(); });
  if (packing == graph.nodes().end()) return {};
  const Dim tokens = graph.type(packing->outputs[ops::PackTokens::kSources]).shape[0];
  std::map<const Node*, Value> padded;
  PerValue<bool> is_packed(graph);
  for (const Node& node : graph.nodes()) {
    if (node.outputs.size() != 1) continue;
    const Value result = node.outputs[0];
    if (const auto* attention = node.op.as<ops::FlexAttention>()) {
      is_packed[result] = attention->packs_queries;
    } else if (node.op.is<ops::Gather>()) {
      is_packed[result] = packing_output(graph, node, *packing) == ops::PackTokens::kSources;
    } else {
      is_packed[result] = std::ranges::any_of(node.inputs, [&](Value input) { return is_packed[input]; });
      // Packing sees to it that no axis before the tokens' has their size.
      const Shape& shape = graph.type(result).shape;
      const auto first = std::ranges::find_if(shape, [](const Dim& size) { return size != 1; });
      if (is_packed[result] && first != shape.end() && *first == tokens)
        padded[&node] = packing->outputs[ops::PackTokens::kPadding];
    }
  }
  return padded;
}

}  // namespace camshaft::core::passes
