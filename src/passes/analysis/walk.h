// Ways to rebuild a graph for passes that need more than a stateless `Rule`.
#pragma once

#include <map>
#include <vector>

#include "ir/rewrite.h"
#include "ops/conv.h"

namespace camshaft::core::passes {

/// Rewrites with one `Pass`, made from the `Rewriter`, for the graph and for each sub-graph. It is called on each node.
template <class Pass, class... Arguments>
Graph rewrite_with(const Graph& graph, const Arguments&... arguments) {
  std::map<const Graph*, Pass> passes;
  std::map<const Graph*, size_t> visited;
  return rewrite(graph, [&](Rewriter& r, const Node& node) {
    Values result = passes.try_emplace(&r.source, r, arguments...).first->second(node);
    if (++visited[&r.source] == r.source.nodes().size()) {
      passes.erase(&r.source);
      visited.erase(&r.source);
    }
    return result;
  });
}

/// A builder that holds `graph`'s guards and nothing else, for a pass that changes the order or the interface.
GraphBuilder builder_like(const Graph& graph);

/// One `T` for each value of a graph.
template <class T>
class PerValue {
 public:
  explicit PerValue(const Graph& graph, const T& initial = {}) : items_(graph.value_count(), Item{initial}) {}

  T& operator[](Value value) { return items_[value.index()].content; }
  const T& operator[](Value value) const { return items_[value.index()].content; }

 private:
  struct Item {
    T content;
  };
  std::vector<Item> items_;
};

/// For each value, the most ops other than views and elementwise maths on a path that leads to it.
PerValue<int> depths(const Graph& graph);

/// Whether the op is a MatMul or a convolution. The passes call both GEMMs.
bool is_gemm(const Op& op);
/// Whether it is a GEMM, or a product with packed weights.
bool is_product(const Op& op);
/// Whether it is certain that no window lies in the padding alone.
bool every_window_meets_input(const ops::Pool& pool, const Shape& input);

}  // namespace camshaft::core::passes
