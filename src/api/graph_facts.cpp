#include "camshaft/graph_facts.h"

#include "api/graph_state.h"
#include "base/file.h"
#include "ops/make.h"

namespace camshaft {

std::optional<std::vector<int64_t>> known_integers(const Graph& graph, Value value) {
  const std::optional<core::Shape> formulas = graph.state().builder.dims(graph.state().unwrap(value));
  return formulas && core::is_static(*formulas) ? std::optional(core::eval(*formulas)) : std::nullopt;
}

void limit_size(Graph& graph, const std::string& name, int64_t most, int64_t least) {
  Graph::State& state = state_of(graph);
  if (!state.named_sizes.contains(name)) state.named_sizes[name] = state.builder.symbol(name, least, most);
}

Value borrow_constant(Graph& graph, const TensorView& tensor) {
  if (tensor.memory != Memory::host || !tensor.strides.empty() || tensor.data == nullptr) return graph.constant(tensor);
  Graph::State& state = state_of(graph);
  const std::string_view bytes(static_cast<const char*>(tensor.data),
                               core::product(tensor.shape) * size_of(tensor.dtype));
  const core::Blob blob = core::Blob::behind(bytes);
  return state.wrap(state.builder.constant(blob.tensor(tensor.dtype, tensor.shape, blob.bytes())));
}

Value read_size(Graph& graph, Value scalar, Value most) {
  Graph::State& state = state_of(graph);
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
