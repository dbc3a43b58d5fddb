#include "ir/nested_nodes.h"

#include "ir/rewrite.h"

namespace camshaft::core {

std::vector<const Node*> nested_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes()) {
    for (const Subgraph& body : subgraphs_of(node.op)) {
      const std::vector<const Node*> inner = nested_nodes(*body);
      nodes.insert(nodes.end(), inner.begin(), inner.end());
    }
    nodes.push_back(&node);
  }
  return nodes;
}

}  // namespace camshaft::core
