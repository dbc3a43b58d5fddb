#include "camshaft/graph_facts.h"

#include "api/graph_state.h"

namespace camshaft {

std::optional<std::vector<int64_t>> known_integers(const Graph& graph, Value value) {
  const std::optional<core::Shape> formulas = graph.state().builder.dims(graph.state().unwrap(value));
  return formulas && core::is_static(*formulas) ? std::optional(core::eval(*formulas)) : std::nullopt;
}

std::set<std::string> node_names(const Graph& graph) {
  const core::Graph needed = graph.state().builder.finish();
  std::set<std::string> names;
  for (const core::Node& node : needed.nodes()) {
    if (!node.inputs.empty()) names.insert(node.origin.begin(), node.origin.end());
  }
  return names;
}

}  // namespace camshaft
