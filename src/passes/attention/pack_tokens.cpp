// Packed tensors have a batch of one sequence, with room for all B * S tokens, so that every batch has the same shapes
// and one graph. The tokens that are kept come first.
#include "ops/pack_tokens.h"

#include <algorithm>

#include "ops/make.h"
#include "ops/movement.h"
#include "passes/analysis/strides.h"
#include "passes/attention/attention_passes.h"
#include "passes/attention/token_demand.h"

namespace camshaft::core::passes {
namespace {

/// With fewer tokens, layers wait for their weights, and skipping rows saves less than packing costs.
constexpr int64_t kFewestTokens = 1024;

class Packer {
 public:
  Packer(const Graph& graph, const TokenDemand& demand)
      : graph_(graph), demand_(demand), batch_(demand.batch), b_(builder_like(graph)), padded_(graph), packed_(graph) {}

  /// Nothing if no attention could be packed.
  std::optional<Graph> run() {
    for (const NamedValue& input : graph_.inputs())
      padded_[input.value] = b_.input(input.name, graph_.type(input.value));
    const auto is_activation = [&](const Node& node) { return demand_.is_activation[node.outputs[0]]; };
    for (const Node& node : graph_.nodes()) {
      if (!is_activation(node)) copy(node);
    }
    add_packing();
    for (const Node& node : graph_.nodes()) {
      if (is_activation(node) && !pack(node)) copy(node);
    }
    for (const NamedValue& output : graph_.outputs()) b_.output(output.name, padded(output.value));
    return has_packed_attention_ ? std::optional(b_.finish()) : std::nullopt;
  }

 private:
  const Shape& shape(Value value) const { return graph_.type(value).shape; }

  Shape packed_shape(Shape shape, TokenAxes axes) const {
    shape[axes.batch] = 1;
    shape[axes.position] = batch_.tokens();
    return shape;
  }

  void add_packing() {
    ops::PackTokens op;
    Values inputs;
    for (const Node& node : graph_.nodes()) {
      if (!demand_.is_masked_attention(node)) continue;
      const auto& attention = *node.op.as<ops::FlexAttention>();
      op.has_limits = op.has_limits || attention.core.causal || attention.core.window > 0;
      const Value spans = padded_[node.inputs[attention.inputs().spans]];
      if (inputs.empty()) b_.set_origin(node.origin);
      if (std::ranges::count(inputs, spans) == 0) inputs.push_back(spans);
    }
    inputs.insert(inputs.begin(), demand_.needed_tokens(b_, [&](Value value) { return padded_[value]; }));
    packing_ = b_.add(op, inputs);
  }

  void copy(const Node& node) {
    b_.set_origin(node.origin);
    const auto* slice = node.op.as<ops::Slice>();
    const std::optional<TokenAxes> axes = slice != nullptr ? demand_.axes(node.inputs[0]) : std::nullopt;
    if (axes && axes->batch < axes->position && packed_[node.inputs[0]]) {
      padded_[node.outputs[0]] = unpacked_slice(*slice, *axes, packed_[node.inputs[0]]);
      return;
    }
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(padded(input));
    const Values outputs = b_.add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) padded_[node.outputs[i]] = outputs[i];
  }

  /// False unless the node is to work on packed tokens.
  bool pack(const Node& node) {
    b_.set_origin(node.origin);
    if (demand_.is_masked_attention(node)) return pack_attention(node);
    const std::optional<TokenAxes> result = node.outputs.size() == 1 ? demand_.axes(node.outputs[0]) : std::nullopt;
    const std::optional<TokenAxes> axes = result ? batch_.of_input(graph_, node, *result) : std::nullopt;
    const auto is_packed = [&](Value input) { return bool{packed_[input]}; };
    if (!axes || (!is_linear(graph_, node) && std::ranges::none_of(node.inputs, is_packed))) return false;
    Values inputs;
    for (const Value input : node.inputs) {
      const bool varies = inputs.size() < token_inputs(node) && Batch::varies(shape(input), *axes);
      inputs.push_back(varies ? packed(input, *axes) : padded(input));
    }
    packed_[node.outputs[0]] = b_.add1(packed_op(node, *result), inputs);
    return true;
  }

  Op packed_op(const Node& node, TokenAxes result) const {
    const Shape sizes = packed_shape(shape(node.outputs[0]), result);
    if (node.op.is<ops::Reshape>()) return ops::Reshape{sizes};
    if (node.op.is<ops::Broadcast>()) return ops::Broadcast{sizes};
    if (const auto* slice = node.op.as<ops::Slice>()) return ops::Slice{slice->starts, slice->steps, sizes};
    return node.op;
  }

  bool pack_attention(const Node& node) {
    if (!packed_[node.inputs[1]] && !packed_[node.inputs[2]]) return false;
    ops::FlexAttention op = *node.op.as<ops::FlexAttention>();
    op.packed = {batch_.batches, batch_.length};
    op.packs_queries = demand_.axes(node.outputs[0]) == kByHead;
    Values inputs;
    for (const Value input : node.inputs) {
      const bool is_packed = inputs.size() < 3 && (!inputs.empty() || op.packs_queries);
      inputs.push_back(is_packed ? packed(input, kByHead) : padded(input));
    }
    inputs.insert(inputs.begin() + static_cast<ptrdiff_t>(op.inputs().segments), packing_[ops::PackTokens::kSegments]);
    (op.packs_queries ? packed_ : padded_)[node.outputs[0]] = b_.add1(op, inputs);
    has_packed_attention_ = true;
    return true;
  }

  /// An index that varies along one axis of `rank`.
  Value along(Value index, size_t axis, size_t rank) {
    Shape sizes(rank, 1);
    sizes[axis] = element_count(b_.shape(index));
    return ops::reshape(b_, index, sizes);
  }

  /// The value's kept tokens. It may be broadcast along either of their axes.
  Value packed(Value value, TokenAxes axes) {
    if (packed_[value]) return packed_[value];
    // All views of a tensor share one packed copy of it.
    const Node* view = graph_.producer(value);
    if (view != nullptr && ops::is_view(view->op) && batch_.is_at(shape(value), axes)) {
      if (const std::optional<TokenAxes> before = batch_.of_input(graph_, *view, axes))
        return b_.add1(packed_op(*view, axes), {packed(view->inputs[0], *before)});
    }
    const Shape& own = shape(value);
    const Value sources = along(packing_[ops::PackTokens::kSources], axes.position, own.size());
    const Value length = ops::cast(b_, ops::from_dims(b_, {batch_.length}, true), DType::i32);
    Ints from = identity_order(own.size());
    if (axes.batch + 1 == axes.position && batch_.is_at(own, axes)) {
      from[axes.position] = ops::kIndexed;
      const Shape sizes = packed_shape(own, axes);
      return b_.add1(ops::Gather{from, sizes}, {ops::reshape(b_, padded_[value], sizes), sources});
    }
    Values inputs = {padded_[value]};
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if ((axis != axes.batch && axis != axes.position) || own[axis] == 1) continue;
      from[axis] = ops::kIndexed;
      const Opcode part = axis == axes.batch ? Opcode::div : Opcode::rem;
      inputs.push_back(axes.is_merged() ? sources : ops::apply(b_, part, {sources, length}));
    }
    return b_.add1(ops::Gather{from, packed_shape(own, axes)}, inputs);
  }

  /// Rows of a packed tensor. `places` fits `sizes`.
  Value unpacked(Value packed, TokenAxes axes, Value places, const Shape& sizes) {
    Ints from = identity_order(sizes.size());
    from[axes.position] = ops::kIndexed;
    if (axes.is_merged()) return b_.add1(ops::Gather{from, sizes}, {packed, places});
    from.erase(from.begin() + static_cast<ptrdiff_t>(axes.batch));
    return b_.add1(ops::Gather{from, sizes}, {ops::squeeze(b_, packed, {static_cast<int64_t>(axes.batch)}), places});
  }

  /// The value in the model's own shape. A token that was dropped holds some other token's values.
  Value padded(Value value) {
    if (padded_[value]) return padded_[value];
    const TokenAxes axes = *demand_.axes(value);
    Shape sizes(shape(value).size(), 1);
    sizes[axes.batch] = shape(value)[axes.batch];
    sizes[axes.position] = shape(value)[axes.position];
    Value places = packing_[ops::PackTokens::kPlaces];
    if (axes.position < axes.batch) places = ops::transpose(b_, places, {1, 0});
    return unpacked(packed_[value], axes, ops::reshape(b_, places, sizes), shape(value));
  }

  /// Only the tokens that a slice takes are unpacked.
  Value unpacked_slice(ops::Slice slice, TokenAxes axes, Value packed) {
    const auto tokens = [&](const Shape& all) { return Shape{all[axes.batch], all[axes.position]}; };
    const Value places = ops::slice(b_, packing_[ops::PackTokens::kPlaces], tokens(slice.starts), tokens(slice.steps),
                                    tokens(slice.sizes));
    Shape fitted(slice.sizes.size(), 1);
    for (const size_t axis : {axes.batch, axes.position}) {
      fitted[axis] = slice.sizes[axis];
      slice.starts[axis] = 0;
      slice.steps[axis] = 1;
    }
    const Value rows = ops::slice(b_, packed, slice.starts, slice.steps, packed_shape(slice.sizes, axes));
    return unpacked(rows, axes, ops::reshape(b_, places, fitted), slice.sizes);
  }

  const Graph& graph_;
  const TokenDemand& demand_;
  const Batch batch_;
  GraphBuilder b_;
  /// A value's stand-in in the new graph is in one of the two.
  PerValue<Value> padded_, packed_;
  Values packing_;
  bool has_packed_attention_ = false;
};

}  // namespace

Graph pack_tokens(const Graph& graph) {
  // Nodes are reordered, which those that define sizes do not allow.
  const auto is_fixed = [](const Node& node) { return node.op.def().impure || !subgraphs_of(node.op).empty(); };
  const std::optional<TokenDemand> demand =
      std::ranges::none_of(graph.nodes(), is_fixed) ? TokenDemand::of(graph) : std::nullopt;
  if (!demand || demand->batch.tokens().upper() < kFewestTokens) return graph;
  return Packer(graph, *demand).run().value_or(graph);
}

}  // namespace camshaft::core::passes
