#include "compiler/lower/placement.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"

namespace camshaft::core {
namespace {

/// Whether its rows are contiguous and start on 16-byte boundaries, as fast kernels like them.
bool has_aligned_rows(const View& view, DType dtype) {
  const auto lanes = static_cast<int64_t>(16 / size_of(dtype));
  ptrdiff_t inner = std::ssize(view.shape);
  while (inner > 0 && view.shape[inner - 1] == 1) --inner;
  if (!view.offset.divisible_by(lanes) || (inner > 0 && view.strides[inner - 1] != 1)) return false;
  return view.is_dense() || std::all_of(view.strides.begin(), view.strides.begin() + inner - 1,
                                        [&](const Dim& stride) { return stride.divisible_by(lanes); });
}

class Planner {
 public:
  Planner(const Graph& graph, Emitter& emitter)
      : graph_(graph), uses_(graph), emitter_(emitter), placement_{std::vector<size_t>(graph.value_count()), {}} {
    placement_.hints.resize(graph.value_count());
  }

  Placement plan(const std::vector<Place>& outputs) {
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Value value = graph_.outputs()[i].value;
      placement_.last_read[value.index()] = graph_.nodes().size();
      if (!outputs.empty()) hint(value, outputs[i]);
    }
    for (size_t position = graph_.nodes().size(); position-- > 0;) {
      const Node& node = graph_.nodes()[position];
      const size_t until = ops::is_view(node.op) ? placement_.last_read[node.outputs[0].index()] : position;
      for (const Value input : node.inputs) {
        placement_.last_read[input.index()] = std::max({placement_.last_read[input.index()], position, until});
      }
      pass_hints_back(node);
    }
    return std::move(placement_);
  }

 private:
  /// Asks for `value` to be written at `place`. A value's first hint holds, so no two values are sent to one place.
  void hint(Value value, const Place& place) {
    const Node* producer = graph_.producer(value);
    if (placement_.hints[value.index()] || producer == nullptr) return;
    // Elementwise layers and views take any strides at little cost, so long as nobody else must read the result.
    const bool adapts = producer->op.is<ops::Map>() || producer->op.is<ops::Concat>() || ops::is_view(producer->op);
    if (has_aligned_rows(place.view, graph_.type(value).dtype) || (adapts && uses_.sole_reader(value) != nullptr)) {
      placement_.hints[value.index()] = place;
    }
  }

  /// The value's hint, which is a new temporary if it has none yet.
  const Place& settle(Value value) {
    std::optional<Place>& place = placement_.hints[value.index()];
    return place ? *place : place.emplace(emitter_.temporary(graph_.type(value)));
  }

  /// Where a concatenation's parts will already lie side by side, because a later one has them all in the same order.
  std::optional<Place> shared_place(const Node& concat, int64_t axis) const {
    const std::optional<Place>& first = placement_.hints[concat.inputs[0].index()];
    if (!first) return std::nullopt;
    Place whole = *first;
    whole.view.shape = graph_.type(concat.outputs[0]).shape;
    if (whole.view.strides[axis] == 0) return std::nullopt;
    Dim start = 0;
    for (const Value part : concat.inputs) {
      const std::optional<Place>& place = placement_.hints[part.index()];
      const Dim& size = graph_.type(part).shape[axis];
      if (!place || place->buffer != whole.buffer || place->view != concat_part(whole, axis, start, size).view)
        return std::nullopt;
      // An assignment may overwrite the part in place while this concatenation is still wanted.
      const auto& readers = uses_.readers(part);
      if (std::any_of(readers.begin(), readers.end(), [](const Node* n) { return n->op.is<ops::Assign>(); }))
        return std::nullopt;
      start = start + size;
    }
    return whole;
  }

  /// From where the node's result should be, works out where its inputs should be so that the node copies nothing.
  void pass_hints_back(const Node& node) {
    if (node.inputs.empty() || node.outputs.size() != 1) return;
    const Value input = node.inputs[0];
    const Value result = node.outputs[0];
    // A reshape after a transpose is often no stride view, unless the data was written transposed.
    if (node.op.is<ops::Reshape>() && graph_.made_by<ops::Transpose>(input) != nullptr) settle(result);
    if (const auto* concat = node.op.as<ops::Concat>()) {
      if (const std::optional<Place> shared = shared_place(node, concat->axis)) hint(result, *shared);
      const Place whole = settle(result);
      Dim start = 0;
      for (const Value part : node.inputs) {
        const Dim& size = graph_.type(part).shape[concat->axis];
        const Place place = concat_part(whole, concat->axis, start, size);
        if (place.view.shape == graph_.type(part).shape) hint(part, place);
        start = start + size;
      }
    }
    const std::optional<Place> place = placement_.hints[result.index()];
    if (!place) return;
    if (const auto* transpose = node.op.as<ops::Transpose>()) {
      const View view = place->view.transposed(ops::inverse_order(transpose->order));
      if (view.is_dense() || uses_.sole_reader(input) != nullptr) hint(input, {place->buffer, view});
    } else if (node.op.is<ops::Reshape>()) {
      if (const std::optional<View> view = place->view.reshaped(graph_.type(input).shape))
        hint(input, {place->buffer, *view});
    } else if (node.op.is<ops::Assign>() && dies_at(input, node)) {
      hint(input, *place);
    }
  }

  /// Whether nothing but `node` can see a change to `value`.
  bool dies_at(Value value, const Node& node) const {
    const Node* producer = graph_.producer(value);
    if (producer == nullptr || ops::is_view(producer->op) || producer->op.is<ops::Concat>()) return false;
    return !is_read_after(value, node);
  }

  bool is_read_after(Value value, const Node& node) const {
    const auto& readers = uses_.readers(value);
    return uses_.is_output(value) || std::any_of(readers.begin(), readers.end(), [&](const Node* reader) {
             return reader > &node || (ops::is_view(reader->op) && is_read_after(reader->outputs[0], node));
           });
  }

  const Graph& graph_;
  const Uses uses_;
  Emitter& emitter_;
  Placement placement_;
};

}  // namespace

Placement plan_placement(const Graph& graph, const std::vector<Place>& outputs, Emitter& emitter) {
  return Planner(graph, emitter).plan(outputs);
}

Place concat_part(const Place& whole, int64_t axis, const Dim& start, const Dim& size) {
  Shape starts(whole.view.rank(), 0);
  Shape sizes = whole.view.shape;
  starts[axis] = start;
  sizes[axis] = size;
  return {whole.buffer, whole.view.sliced(starts, Shape(sizes.size(), 1), sizes)};
}

}  // namespace camshaft::core
