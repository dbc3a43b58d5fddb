#include "camshaft/metadata.h"

#include "api/graph_state.h"

namespace camshaft {

void set_metadata(Graph& graph, const std::string& key, const std::string& text) {
  state_of(graph).metadata[key] = text;
}

}  // namespace camshaft
