#include "passes/attention/token_demand.h"

#include <algorithm>

#include "ops/flex_attention.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::passes {
namespace {

/// The usual places of the tokens. Taking other axes for them would lose speed, and never a token that is read.
std::optional<TokenAxes> leading_axes(const Batch& batch, const Shape& shape) {
  if (batch.is_at(shape, {0, 0})) return TokenAxes{0, 0};
  TokenAxes axes = {0, 1};
  while (axes.position < shape.size() && shape[axes.position] == 1) ++axes.position;
  return batch.is_at(shape, axes) ? std::optional(axes) : std::nullopt;
}

/// Whether the value is the same all along each axis from `first` on.
bool is_even_from(const Graph& graph, Value value, size_t first) {
  const View view = trace(graph, value).view;
  return std::all_of(view.strides.begin() + static_cast<ptrdiff_t>(first), view.strides.end(),
                     [](const Dim& stride) { return stride == 0; });
}

/// Such a value with only its first axes.
Value first_axes(GraphBuilder& b, Value value, size_t count) {
  Shape sizes = b.shape(value);
  std::fill(sizes.begin() + static_cast<ptrdiff_t>(count), sizes.end(), 1);
  const Value cut = ops::slice(b, value, Shape(sizes.size(), 0), Shape(sizes.size(), 1), sizes);
  sizes.resize(count);
  return ops::reshape(b, cut, sizes);
}

Term without_casts(Term term) {
  while (term.is(Opcode::cast)) term = term[0];
  return term;
}

}  // namespace

std::optional<TokenDemand> TokenDemand::of(const Graph& graph) {
  TokenDemand found(graph);
  const auto first = std::ranges::find_if(graph.nodes(), [&](const Node& node) {
    if (!node.op.is<ops::FlexAttention>()) return false;
    const Shape& keys = graph.type(node.inputs[1]).shape;
    found.batch = {keys[0], keys[2]};
    return found.is_masked_attention(node);
  });
  if (first == graph.nodes().end()) return std::nullopt;
  for (const NamedValue& output : graph.outputs()) found.demand(output.value, std::nullopt);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) found.visit(*node);
  return found;
}

bool TokenDemand::is_masked_attention(const Node& node) const {
  const auto* attention = node.op.as<ops::FlexAttention>();
  if (attention == nullptr || !attention->has_block_mask || attention->core.key_lengths || attention->key_columns > 0)
    return false;
  const Value spans = node.inputs[attention->inputs().spans];
  return batch.batches != 1 && batch.length != 1 && batch.is_at(graph_->type(node.inputs[1]).shape, kByHead) &&
         graph_->type(spans).shape[0] == batch.batches && !is_activation[spans];
}

void TokenDemand::demand(Value value, const std::optional<TokenAxes>& axes) {
  Demand& known = demands_[value];
  const Shape& shape = graph_->type(value).shape;
  bool is_partial = axes && batch.is_at(shape, *axes) && (!known.is_read || known.axes == axes);
  // Once packed, the tokens' axis is told by its size.
  for (size_t axis = 0; is_partial && axis < axes->position; ++axis) is_partial = shape[axis] != batch.tokens();
  known = {true, is_partial ? axes : std::nullopt};
}

void TokenDemand::visit(const Node& node) {
  const std::optional<TokenAxes> result = node.outputs.size() == 1 ? axes(node.outputs[0]) : std::nullopt;
  if (is_masked_attention(node)) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_partial = i == 1 || i == 2 || (i == 0 && result == kByHead);
      demand(node.inputs[i], is_partial ? std::optional(kByHead) : std::nullopt);
    }
  } else if (const std::optional<TokenAxes> input = result ? batch.of_input(*graph_, node, *result) : std::nullopt) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      demand(node.inputs[i], i < token_inputs(node) ? input : std::nullopt);
  } else {
    const Value partial = add_exit(node);
    for (const Value value : node.inputs)
      demand(value, value == partial ? std::optional(exits_.back().axes) : std::nullopt);
  }
}

Value TokenDemand::add_exit(const Node& node) {
  if (node.op.is<ops::Map>()) return add_masking_exit(node);
  if (node.inputs.empty() || !is_activation[node.inputs[0]]) return {};
  const std::optional<TokenAxes> axes = leading_axes(batch, graph_->type(node.inputs[0]).shape);
  if (!axes || axes->is_merged()) return {};
  const size_t along = axes->position;
  const auto* slice = node.op.as<ops::Slice>();
  const auto* gather = node.op.as<ops::Gather>();
  const auto is_one_for_each = [&](Value index) { return !is_activation[index] && is_even_from(*graph_, index, 1); };
  const bool takes_some = slice != nullptr && slice->sizes[along].is_static() && slice->sizes[along] != batch.length &&
                          slice->steps[along] == 1;
  // Such as each sequence's last token.
  const bool picks_one = gather != nullptr && along == 1 && gather->from[0] <= 0 && gather->from[1] == ops::kIndexed &&
                         !gather->shape.empty() && gather->shape[0] == batch.batches &&
                         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_one_for_each);
  if (!takes_some && !picks_one) return {};
  exits_.push_back({&node, *axes});
  return node.inputs[0];
}

Value TokenDemand::add_masking_exit(const Node& node) {
  const std::optional<TokenAxes> axes = leading_axes(batch, graph_->type(node.outputs[0]).shape);
  const Term term = without_casts(Term(*graph_, node.outputs[0]));
  const bool is_select = term.is(Opcode::select);
  if (!axes || (!is_select && !term.is(Opcode::mul))) return {};
  const auto is_an_activation = [&](Value input) { return is_activation[input]; };
  if (std::ranges::count_if(node.inputs, is_an_activation) != 1) return {};
  const Value data = *std::ranges::find_if(node.inputs, is_an_activation);
  // The other terms are plain operands or constants, so that they cannot read the data.
  const auto is_plain = [&](const Term& other) {
    return other.constant() || (other.value() && !is_activation[other.value()]);
  };
  for (size_t side = 0; side < 2; ++side) {
    const Term mask = is_select ? term[0] : without_casts(term[side]);
    if (!mask.value() || !is_plain(mask) || (is_select && !is_plain(without_casts(term[2 - side])))) continue;
    if (!batch.is_at(graph_->type(mask.value()).shape, *axes) ||
        !is_even_from(*graph_, mask.value(), axes->position + 1))
      continue;
    exits_.push_back({&node, *axes, mask.value(), is_select && side == 1});
    return data;
  }
  return {};
}

Value TokenDemand::tokens_read_by(const Exit& exit, GraphBuilder& b, const std::function<Value(Value)>& copy) const {
  if (exit.mask) {
    const Value shown = ops::cast(b, first_axes(b, copy(exit.mask), exit.axes.position + 1), DType::boolean);
    return ops::reshape(b, exit.is_inverted ? ops::apply(b, Opcode::bit_not, {shown}) : shown,
                        {batch.batches, batch.length});
  }
  const Value position = ops::iota(b, batch.length);
  if (const auto* slice = exit.node->op.as<ops::Slice>()) {
    const auto is_before = [&](const Dim& end) {
      return ops::apply(b, Opcode::less, {position, ops::from_dims(b, {end}, true)});
    };
    const Dim& start = slice->starts[exit.axes.position];
    return ops::apply(b, Opcode::bit_xor, {is_before(start), is_before(start + slice->sizes[exit.axes.position])});
  }
  const auto index = [&](size_t input, const Dim& size) {
    const Value given = ops::cast(b, first_axes(b, copy(exit.node->inputs[input]), 1), DType::i64);
    return ops::unsqueeze(b, ops::apply(b, Opcode::mod, {given, ops::from_dims(b, {size}, true)}), {1});
  };
  const bool indexes_batch = exit.node->op.as<ops::Gather>()->from[0] == ops::kIndexed;
  const Value is_picked = ops::apply(b, Opcode::equal, {position, index(indexes_batch ? 2 : 1, batch.length)});
  if (!indexes_batch) return is_picked;
  // Rows nearly always pick from their own sequence. If any does not, all tokens are kept.
  const Value own = ops::unsqueeze(b, ops::iota(b, batch.batches), {1});
  const Value strays = ops::apply(b, Opcode::bit_not, {ops::apply(b, Opcode::equal, {own, index(1, batch.batches)})});
  return ops::apply(b, Opcode::bit_or, {is_picked, b.add1(ops::Reduce{ops::Reduce::Kind::max, {0}}, {strays})});
}

Value TokenDemand::needed_tokens(GraphBuilder& b, const std::function<Value(Value)>& copy) const {
  Value needed = exits_.empty() ? ops::scalar(b, DType::boolean, 0) : Value{};
  for (const Exit& exit : exits_) {
    const Value read = tokens_read_by(exit, b, copy);
    needed = needed ? ops::apply(b, Opcode::bit_or, {needed, read}) : read;
  }
  return ops::broadcast_to(b, needed, {batch.batches, batch.length});
}

}  // namespace camshaft::core::passes
