// A classifier that reads one token needs only that row of the layers before it.
#include <algorithm>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// With a tensor seen as [outer, size, rest], `count` rows of the middle axis from `start` on. A reshape keeps this.
struct Rows {
  Dim outer, size, start, count;

  bool operator==(const Rows&) const = default;
};

/// The axis that holds the rows, seen as [before, size, after].
struct Place {
  size_t axis;
  Dim before, after;
};

Dim outer_count(const Shape& shape, size_t axis) { return element_count(std::span(shape).first(axis)); }

std::optional<Place> locate(const Shape& shape, const Rows& rows) {
  if (is_empty(shape) || rows.size == 1 || shape.size() + 2 > kMaxRank) return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<Dim> before = exact_div(rows.outer, outer_count(shape, axis));
    const std::optional<Dim> after = before ? exact_div(shape[axis], *before * rows.size) : std::nullopt;
    // Otherwise the rows would not be a view.
    if (after && (*before == 1 || (*after == 1 && rows.count == 1))) return Place{axis, *before, *after};
  }
  return std::nullopt;
}

Shape cut_shape(Shape shape, const Rows& rows) {
  const Place place = *locate(shape, rows);
  shape[place.axis] = place.before * rows.count * place.after;
  return shape;
}

/// The rows that a slice takes, if it cuts one axis at a place that is known as soon as the axis is.
std::optional<Rows> rows_of(const ops::Slice& slice, const Shape& shape) {
  std::optional<Rows> rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (takes_whole_axis(slice, shape, axis)) continue;
    const Dim& start = slice.starts[axis];
    if (rows || slice.steps[axis] != 1 || !slice.sizes[axis].is_static() || slice.sizes[axis] == 0) return std::nullopt;
    if (!start.is_static() && !(shape[axis] - start).is_static()) return std::nullopt;
    rows = Rows{outer_count(shape, axis), shape[axis], start, slice.sizes[axis]};
  }
  return rows && locate(shape, *rows) ? rows : std::nullopt;
}

template <class T>
bool is_along_other_axes(const Op& op, size_t axis) {
  const T* rows = op.as<T>();
  return rows != nullptr && std::count(rows->axes.begin(), rows->axes.end(), axis) == 0;
}

/// What a node needs of each input to give some rows: those rows, or nothing for all of it.
using Needs = std::vector<std::optional<Rows>>;

class PruneRows {
 public:
  explicit PruneRows(Rewriter& r) : r_(r), b_(r.builder), state_(r.source) {
    for (const NamedValue& output : r.source.outputs()) demand(output.value, std::nullopt);
    for (auto node = r.source.nodes().rbegin(); node != r.source.nodes().rend(); ++node) plan(*node);
  }

  // A pruned value is replaced by the wanted rows alone, since no reader asks for any others.
  Values operator()(const Node& node) {
    if (node.outputs.size() != 1) return {};
    const State& result = state_[node.outputs[0]];
    if (!result.needs.empty()) return {add_pruned(node, result)};
    if (node.op.is<ops::Slice>() && !state_[node.inputs[0]].needs.empty()) {
      return {reshaped(b_, r_[node.inputs[0]], shape(node.outputs[0]))};
    }
    return {};
  }

 private:
  struct State {
    bool is_read = false;
    std::optional<Rows> rows;  ///< The only ones that are read.
    Needs needs;               ///< Empty unless its node gives those rows alone.
  };

  const Shape& shape(Value value) const { return r_.source.type(value).shape; }

  void demand(Value value, const std::optional<Rows>& rows) {
    State& state = state_[value];
    state.rows = !state.is_read || state.rows == rows ? rows : std::nullopt;
    state.is_read = true;
  }

  void plan(const Node& node) {
    Needs needs;
    if (node.outputs.size() == 1 && state_[node.outputs[0]].rows) {
      State& state = state_[node.outputs[0]];
      state.needs = needs_of(node, *state.rows);
      needs = state.needs;
    }
    if (const auto* slice = node.op.as<ops::Slice>(); slice != nullptr && needs.empty()) {
      needs = {rows_of(*slice, shape(node.inputs[0]))};
    }
    needs.resize(node.inputs.size());
    for (size_t i = 0; i < needs.size(); ++i) demand(node.inputs[i], needs[i]);
  }

  /// Which inputs have the result's rows on the same axis. Empty when rows depend on each other.
  std::vector<bool> row_inputs(const Node& node, const Place& place, const Rows& rows) const {
    const Op& op = node.op;
    const size_t axis = place.axis;
    if (op.is<ops::Map>() || (op.is<ops::Rotary>() && axis < 3)) return std::vector(node.inputs.size(), true);
    if (op.is<ops::MatMul>() && axis + 2 == shape(node.outputs[0]).size()) return {true, false};
    if (op.is<ops::QuantizedMatMul>() && axis == 0) return {true};
    if (const auto* attention = op.as<ops::Attention>(); attention != nullptr && axis == 2) {
      const bool are_last = place.before == 1 && rows.start + rows.count == rows.size;
      const bool reads_position = attention->causal || attention->window > 0;
      if (!reads_position || are_last) return {true, false, false, attention->has_bias(node.inputs.size()), false};
    }
    const auto* slice = op.as<ops::Slice>();
    if (op.is<ops::Transpose>() || (slice != nullptr && takes_whole_axis(*slice, shape(node.inputs[0]), axis)) ||
        is_along_other_axes<ops::Norm>(op, axis) || is_along_other_axes<ops::Softmax>(op, axis) ||
        is_along_other_axes<ops::Reduce>(op, axis)) {
      return {true};
    }
    return {};
  }

  Needs needs_of(const Node& node, const Rows& rows) const {
    if (node.op.is<ops::Reshape>()) return locate(shape(node.inputs[0]), rows) ? Needs{rows} : Needs{};
    const Shape& result = shape(node.outputs[0]);
    const Place place = *locate(result, rows);
    const std::vector<bool> has_rows = row_inputs(node, place, rows);
    if (has_rows.empty()) return {};
    const auto* transpose = node.op.as<ops::Transpose>();
    const size_t axis = transpose != nullptr ? transpose->order[place.axis] : place.axis;
    Needs needs(node.inputs.size());
    for (size_t i = 0; i < needs.size(); ++i) {
      const Shape& input = shape(node.inputs[i]);
      if (!has_rows[i] || input[axis] == 1) continue;
      needs[i] = Rows{outer_count(input, axis) * place.before, rows.size, rows.start, rows.count};
      const std::optional<Place> found = locate(input, *needs[i]);
      if (input[axis] != result[place.axis] || !found || found->axis != axis) return {};
    }
    return needs;
  }

  Value fetch(Value value, const std::optional<Rows>& rows) {
    if (!rows || !state_[value].needs.empty()) return r_[value];
    Shape split = shape(value);
    const Place place = *locate(split, *rows);
    split[place.axis] = rows->size;
    split.insert(split.begin() + place.axis + 1, place.after);
    split.insert(split.begin() + place.axis, place.before);
    const Value part = ops::slice_axis(b_, reshaped(b_, r_[value], split), place.axis + 1, rows->start, rows->count);
    return reshaped(b_, part, cut_shape(shape(value), *rows));
  }

  Value add_pruned(const Node& node, const State& state) {
    Values inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(fetch(node.inputs[i], state.needs[i]));
    const Shape result = cut_shape(shape(node.outputs[0]), *state.rows);
    if (node.op.is<ops::Reshape>()) return reshaped(b_, inputs[0], result);
    if (const auto* slice = node.op.as<ops::Slice>())
      return ops::slice(b_, inputs[0], slice->starts, slice->steps, result);
    return ops::is_view(node.op) ? viewed(b_, node.op, inputs[0]) : b_.add1(node.op, inputs);
  }

  Rewriter& r_;
  GraphBuilder& b_;
  PerValue<State> state_;
};

}  // namespace

Graph prune_rows(const Graph& graph) { return rewrite_with<PruneRows>(graph); }

}  // namespace camshaft::core::passes
