#include "compiler/lower/state_writes.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/views.h"
#include "passes/state/pairs.h"

namespace camshaft::core {

std::optional<std::vector<const Node*>> writes_in_place(const Graph& graph, const Uses& uses, Value input,
                                                        Value output) {
  const std::vector<const Node*> path = passes::path_from_input(graph, output);
  if ((path.empty() ? output : path.front()->inputs[0]) != input) return std::nullopt;
  const View whole = View::dense(graph.type(input).shape);
  std::optional<View> view = whole;
  std::vector<const Node*> writes;
  bool is_read_elsewhere = false;
  for (const Node* node : path) {
    const Value old = node->inputs[0];
    if (uses.sole_reader(old) != node || std::ranges::count(node->inputs, old) > 1) is_read_elsewhere = true;
    if (node->op.is<ops::Transpose>() || node->op.is<ops::Reshape>()) {
      view = ops::apply_view(node->op, *view);
    } else if ((node->op.is<ops::Scatter>() || node->op.is<ops::Assign>()) && !is_read_elsewhere) {
      writes.push_back(node);
    } else {
      return std::nullopt;
    }
    if (!view) return std::nullopt;
  }
  return view->is_dense() && view->shape == whole.shape ? std::optional(writes) : std::nullopt;
}

}  // namespace camshaft::core
