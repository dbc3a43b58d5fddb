#pragma once

#include "api/graph_state.h"
#include "api/source/model_source.h"

namespace camshaft::core {

/// A model that was written through the public `Graph`, by hand or by a front end. Its structure is settled already.
class GraphSource final : public ModelSource {
 public:
  explicit GraphSource(const camshaft::Graph& graph) : state_(graph.state()) {}

  Graph import_graph(const Specialization& /*known*/, const Monitor& /*monitor*/) const override {
    return state_.builder.finish();
  }

  WrittenModel written(const Specialization& /*known*/, const Graph& imported) const override {
    if (!WrittenModel::keeps(weight_bytes(imported))) return WrittenModel::too_large();
    return {{}, [kept = own_weights(imported, spilled)] { return kept; }};
  }

  Metadata metadata() const override { return state_.metadata; }

 private:
  const camshaft::Graph::State& state_;
};

}  // namespace camshaft::core
