#include "passes/layout/images.h"

#include "api/graph_state.h"

namespace camshaft {

Graph with_images(const Graph& graph, const ImageOptions& images) {
  Graph wrapped;
  Graph::State& state = state_of(wrapped);
  state.builder = core::with_images(graph.state().builder.finish(), images);
  state.named_sizes = graph.state().named_sizes;
  state.operators = graph.state().operators;
  state.metadata = graph.state().metadata;
  return wrapped;
}

}  // namespace camshaft
