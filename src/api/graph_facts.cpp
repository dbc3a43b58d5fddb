#include "camshaft/graph_facts.h"

#include "api/graph_state.h"
#include "ops/make.h"

namespace camshaft {

std::optional<std::vector<int64_t>> known_integers(const Graph& graph, Value value) {
  const std::optional<core::Shape> formulas = graph.state().builder.dims(graph.state().unwrap(value));
  return formulas && core::is_static(*formulas) ? std::optional(core::eval(*formulas)) : std::nullopt;
}

void limit_size(Graph& graph, const std::string& name, int64_t most) {
  auto& state = const_cast<Graph::State&>(graph.state());
  if (!state.named_sizes.contains(name)) state.named_sizes[name] = state.builder.symbol(name, 0, most);
}

Value read_size(Graph& graph, Value scalar, Value most) {
  auto& state = const_cast<Graph::State&>(graph.state());
  core::GraphBuilder& b = state.builder;
  const core::Dim bound = core::ops::read_dims(b, state.unwrap(most), 0).at(0);
  const core::Dim size =
      core::ops::read_dims(b, state.unwrap(scalar), 0, std::min(bound.upper(), core::kUnbounded)).at(0);
  b.require(is_at_most(size, bound), "a size is {}, but was declared to be at most {}", {size, bound});
  return state.wrap(core::ops::from_dims(b, {size}, true));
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
