#include "camshaft/metadata.h"

#include "api/graph_state.h"
#include "api/state.h"

namespace camshaft {

void set_metadata(Graph& graph, const std::string& key, const std::string& text) {
  const_cast<Graph::State&>(graph.state()).metadata[key] = text;
}

const Metadata& metadata_of(const Engine& engine) { return engine.state().compiled->file.metadata; }

}  // namespace camshaft
