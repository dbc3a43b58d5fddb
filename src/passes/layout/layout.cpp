// A transpose is only strides, so what this pass decides is the order in which each op stores its result. An op works
// in the order that its inputs are stored in, or that a convolution downstream wants, and the transposes cancel.
#include <algorithm>

#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// Axes from the outermost in memory to the innermost. Empty where nothing is known or wanted.
using Order = Ints;

template <class T>
Op with_axis_moved(T op, const Ints& place) {
  op.axis = place[op.axis];
  return op;
}

template <class T>
Op with_axes_moved(T op, const Ints& place) {
  op.axes = permuted(place, op.axes);
  std::sort(op.axes.begin(), op.axes.end());
  return op;
}

/// Whether each axis of the data is indexed, or is the same axis of the result.
bool keeps_axes(const ops::Gather& gather) {
  for (size_t axis = 0; axis < gather.from.size(); ++axis) {
    if (gather.from[axis] != ops::kIndexed && gather.from[axis] != static_cast<int64_t>(axis)) return false;
  }
  return gather.from.size() == gather.shape.size();
}

/// The op for inputs and outputs that are transposed by `order`. Empty if it has no such form.
Op reordered(const Op& op, const Order& order) {
  const Ints place = ops::inverse_order(order);
  const auto moved = [&](const Shape& shape) { return permuted(shape, order); };
  if (op.is<ops::Map>()) return op;
  if (const auto* x = op.as<ops::Broadcast>()) return ops::Broadcast{moved(x->shape)};
  if (const auto* x = op.as<ops::Slice>()) return ops::Slice{moved(x->starts), moved(x->steps), moved(x->sizes)};
  if (const auto* x = op.as<ops::Assign>()) return ops::Assign{moved(x->starts), moved(x->steps)};
  if (const auto* x = op.as<ops::Pad>()) return ops::Pad{moved(x->before), moved(x->after)};
  if (const auto* x = op.as<ops::Concat>()) return with_axis_moved(*x, place);
  if (const auto* x = op.as<ops::ArgReduce>()) return with_axis_moved(*x, place);
  if (const auto* x = op.as<ops::Cumulative>()) return with_axis_moved(*x, place);
  if (const auto* x = op.as<ops::Reduce>()) return with_axes_moved(*x, place);
  if (const auto* x = op.as<ops::Softmax>()) return with_axes_moved(*x, place);
  if (const auto* x = op.as<ops::Norm>()) return with_axes_moved(*x, place);
  if (const auto* x = op.as<ops::Gather>(); x != nullptr && keeps_axes(*x)) {
    Ints from = permuted(x->from, order);
    for (int64_t& axis : from) axis = axis == ops::kIndexed ? axis : place[axis];
    return ops::Gather{from, moved(x->shape)};
  }
  return {};
}

/// A gather's indices follow the order of the data's axes.
void reorder_indices(const ops::Gather& gather, const Order& order, Values& inputs) {
  const Values before = inputs;
  size_t next = 1;
  for (int64_t axis : order) {
    if (gather.from[axis] != ops::kIndexed) continue;
    inputs[next++] = before[1 + std::count(gather.from.begin(), gather.from.begin() + axis, ops::kIndexed)];
  }
}

/// Whether `axes` are all but N and G of [N, G, C / G, ...], whose channels are stored innermost.
bool is_channels_last_group_norm(const Ints& axes, const Order& stored) {
  const size_t rank = stored.size();
  return rank >= 4 && axes.size() == rank - 2 && axes[0] == 2 && stored[rank - 2] == 1 && stored[rank - 1] == 2;
}

class Layout {
 public:
  explicit Layout(Rewriter& r) : r_(r), b_(r.builder), wanted_(r.source) {
    for (auto node = r.source.nodes().rbegin(); node != r.source.nodes().rend(); ++node) propagate_wanted_order(*node);
  }

  Values operator()(const Node& node) {
    if (node.inputs.empty() || node.outputs.size() != 1) return {};
    if (is_rearrangement(node.op)) return {rearrange(node)};
    if (const Value result = node.op.is<ops::Norm>() ? group_norm(node) : Value{}) return {result};
    const Order order = choose_order(node);
    const Op op = std::is_sorted(order.begin(), order.end()) ? Op{} : reordered(node.op, order);
    if (!op) return {};
    Values inputs = r_[node.inputs];
    for (Value& input : inputs) {
      if (b_.rank(input) == order.size()) input = transposed(b_, input, order);
    }
    if (const auto* gather = node.op.as<ops::Gather>()) reorder_indices(*gather, order, inputs);
    return {transposed(b_, b_.add1(op, inputs), ops::inverse_order(order))};
  }

 private:
  /// Tells the node's inputs the order that a convolution or pooling downstream wants.
  void propagate_wanted_order(const Node& node) {
    if (node.inputs.empty() || node.outputs.size() != 1) return;
    if (node.op.is<ops::Conv>() || node.op.is<ops::ConvTranspose>() || node.op.is<ops::Pool>()) {
      wanted_[node.inputs[0]] = identity_order(r_.source.type(node.inputs[0]).rank());
      return;
    }
    const Order& order = wanted_[node.outputs[0]];
    if (order.empty()) return;
    if (const auto* transpose = node.op.as<ops::Transpose>()) {
      wanted_[node.inputs[0]] = permuted(transpose->order, order);
    } else if (reordered(node.op, order)) {
      for (Value input : node.inputs) {
        if (r_.source.type(input).rank() == order.size() && wanted_[input].empty()) wanted_[input] = order;
      }
    }
  }

  /// A reshape that has to copy puts its result in the wanted order.
  Value rearrange(const Node& node) {
    const Value result = viewed(b_, node.op, r_[node.inputs[0]]);
    const Order& order = wanted_[node.outputs[0]];
    if (std::is_sorted(order.begin(), order.end()) || !is_copying_reshape(b_.graph(), result)) return result;
    const std::optional<Value> copy = viewed_in_copy(b_, ops::Transpose{order}, result);
    return copy ? transposed(b_, *copy, ops::inverse_order(order)) : result;
  }

  /// Exporters flatten each group of channels into a row, which would copy a channels-last tensor.
  Value group_norm(const Node& node) {
    const Value rows = r_[node.inputs[0]];
    ops::Norm norm = *node.op.as<ops::Norm>();
    const Shape shape = b_.shape(rows);
    if (shape.size() != 3 || norm.axes != Ints{2} || !is_copying_reshape(b_.graph(), rows)) return {};
    const Value x = b_.graph().producer(rows)->inputs[0];
    Shape groups = b_.shape(x);
    const std::optional<Dim> width =
        groups.size() > 2 && groups[0] == shape[0] ? exact_div(groups[1], shape[1]) : std::nullopt;
    if (!width || groups.size() == kMaxRank || trace(b_.graph(), x).view.strides[1] != 1) return {};
    groups[1] = *width;
    groups.insert(groups.begin() + 1, shape[1]);
    Order order = identity_order(groups.size());
    norm.axes.assign(order.begin() + 2, order.end());
    std::rotate(order.begin() + 1, order.begin() + 3, order.end());
    const Value normed = b_.add1(reordered(norm, order), {transposed(b_, reshaped(b_, x, groups), order)});
    return reshaped(b_, transposed(b_, normed, ops::inverse_order(order)), shape);
  }

  Order stored_order(Value x) const {
    const auto* transpose = b_.graph().made_by<ops::Transpose>(x);
    return transpose != nullptr ? ops::inverse_order(transpose->order) : Order{};
  }

  /// The order in which the largest inputs are stored, if they agree.
  Order order_of_inputs(const Values& inputs, size_t rank) const {
    Order order;
    int64_t most_axes = -1;
    for (Value input : inputs) {
      const Shape& shape = b_.graph().type(input).shape;
      if (shape.size() != rank || b_.is_known(input)) continue;
      const int64_t axes = std::ssize(shape) - std::count(shape.begin(), shape.end(), Dim(1));
      if (axes > most_axes) {
        order = stored_order(input);
        most_axes = axes;
      }
      if (axes == most_axes && order != stored_order(input)) order.clear();
    }
    return order;
  }

  Order choose_order(const Node& node) const {
    const Value result = node.outputs[0];
    Values inputs = r_[node.inputs];
    if (!node.op.is<ops::Map>() && !node.op.is<ops::Concat>()) inputs.resize(1);
    Order stored = order_of_inputs(inputs, r_.source.type(result).rank());
    const Order& wanted = wanted_[result];
    if (ops::is_view(node.op) || std::all_of(inputs.begin(), inputs.end(), [&](Value v) { return b_.is_known(v); }))
      return stored;
    if (node.op.is<ops::Reduce>() || node.op.is<ops::ArgReduce>()) return stored;
    const auto* norm = node.op.as<ops::Norm>();
    const auto* softmax = node.op.as<ops::Softmax>();
    if (norm == nullptr && softmax == nullptr) return wanted.empty() ? stored : wanted;
    // Rows that do not become contiguous stay as they are written, unless a convolution follows.
    const Ints& axes = norm != nullptr ? norm->axes : softmax->axes;
    const bool contiguous =
        !stored.empty() && std::is_permutation(axes.begin(), axes.end(), stored.end() - std::ssize(axes));
    return contiguous || !wanted.empty() || is_channels_last_group_norm(axes, stored) ? stored : Order{};
  }

  Rewriter& r_;
  GraphBuilder& b_;
  PerValue<Order> wanted_;
};

}  // namespace

Graph choose_layout(const Graph& graph) { return rewrite_with<Layout>(graph); }

}  // namespace camshaft::core::passes
