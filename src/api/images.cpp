#include "passes/layout/images.h"

#include "api/graph_state.h"

namespace camshaft {

Graph with_images(const Graph& graph, const ImageOptions& images) {
  Graph wrapped;
  auto& state = const_cast<Graph::State&>(wrapped.state());
  state.builder = core::with_images(graph.state().builder.finish(), images);
  state.named_sizes = graph.state().named_sizes;
  state.operators = graph.state().operators;
  state.metadata = graph.state().metadata;
  return wrapped;
}

Engine build(const Graph& graph, const BuildOptions& options, const ImageOptions& images) {
  return core::changes_nothing(images) ? build(graph, options) : build(with_images(graph, images), options);
}

}  // namespace camshaft
