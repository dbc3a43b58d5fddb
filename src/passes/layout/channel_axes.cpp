#include "passes/layout/channel_axes.h"

#include <algorithm>

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace camshaft::core {
namespace {

template <class... Ops>
bool is_any(const Op& op) {
  return (op.is<Ops>() || ...);
}

/// How many of the node's first inputs have the axes of its result.
size_t alike_inputs(const Node& node) {
  using namespace ops;
  if (is_any<Map, Concat, Assign>(node.op)) return node.inputs.size();
  if (const auto* gather = node.op.as<Gather>()) {
    for (size_t axis = 0; axis < gather->from.size(); ++axis) {
      if (gather->from[axis] != kIndexed && gather->from[axis] != static_cast<int64_t>(axis)) return 0;
    }
    return 1;
  }
  return is_any<Slice, Broadcast, Pad, Reduce, ArgReduce, Cumulative, Softmax, Norm, MatMul>(node.op) ? 1 : 0;
}

/// The axis that a reshape leaves whole.
std::optional<size_t> axis_in_reshape(const Shape& from, size_t axis, const Shape& to) {
  if (to.empty() || from[0] != to[0] || from[axis] == 1) return std::nullopt;
  const Dim outer = element_count(std::span(from).first(axis));
  for (size_t place = 1; place < to.size(); ++place) {
    if (to[place] == from[axis] && element_count(std::span(to).first(place)) == outer) return place;
  }
  return std::nullopt;
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), axes_(graph.value_count()) {}

  std::vector<std::optional<size_t>> run() {
    for (const Node& node : graph_.nodes()) {
      if (!is_any<ops::Conv, ops::ConvTranspose, ops::Pool>(node.op)) continue;
      for (const Value value : {node.inputs[0], node.outputs[0]}) axes_[value.index()] = graph_.type(value).rank() - 1;
    }
    std::for_each(graph_.nodes().rbegin(), graph_.nodes().rend(), [&](const Node& node) { cross(node, false); });
    for (const Node& node : graph_.nodes()) cross(node, true);
    return axes_;
  }

 private:
  void cross(const Node& node, bool forwards) {
    if (node.outputs.size() != 1) return;
    const auto* transpose = node.op.as<ops::Transpose>();
    const bool reshapes = node.op.is<ops::Reshape>();
    for (const Value input : std::span(node.inputs).first(transpose != nullptr || reshapes ? 1 : alike_inputs(node))) {
      const Value from = forwards ? input : node.outputs[0], to = forwards ? node.outputs[0] : input;
      const std::optional<size_t> known = axes_[from.index()];
      std::optional<size_t>& found = axes_[to.index()];
      if (!known || found) continue;
      if (transpose != nullptr) {
        found = (forwards ? ops::inverse_order(transpose->order) : transpose->order)[*known];
      } else if (reshapes) {
        found = axis_in_reshape(graph_.type(from).shape, *known, graph_.type(to).shape);
      } else if (graph_.type(from).rank() == graph_.type(to).rank()) {
        found = known;
      }
    }
  }

  const Graph& graph_;
  std::vector<std::optional<size_t>> axes_;
};

}  // namespace

std::vector<std::optional<size_t>> channel_axes(const Graph& graph) { return Finder(graph).run(); }

}  // namespace camshaft::core
