// Choosing the nodes that Camshaft takes, in parts that each become one engine.
#pragma once

#include "onnxruntime/settings.h"

namespace camshaft::hosts::ort {

class Partition {
 public:
  Partition(Ort::ConstGraph graph, const ProviderSettings& settings);

  const Subgraph& whole() const { return whole_; }
  /// No path leaves a part and comes back to it.
  const std::vector<Subgraph>& parts() const { return parts_; }
  /// Whether one part reads the model's inputs and writes all its outputs.
  bool is_undivided() const;
  /// For each node, why it stays with ONNX Runtime, or "".
  const std::vector<std::string>& reasons() const { return reasons_; }
  /// The types that Camshaft has found for the graph's values.
  Owned<CamshaftSupport> take_types() { return std::move(types_); }

 private:
  using Indices = std::vector<size_t>;

  bool is_taken(size_t node) const { return reasons_[node].empty(); }
  Owned<CamshaftSupport> query(const Subgraph& subgraph) const;
  /// Nodes of one stage form a part.
  Indices stages() const;
  // Each gives whether all was well. If not, it has left more nodes to ONNX Runtime.
  bool cut();
  bool confirm();
  bool add_to_part(size_t node, const Indices& stages, Subgraph& part);

  Ort::ConstGraph graph_;
  const ProviderSettings& settings_;
  Subgraph whole_;
  std::map<std::string, size_t> producers_;
  std::map<std::string, Indices> consumers_;
  /// For each node, those that read its results.
  std::vector<Indices> followers_;
  Owned<CamshaftSupport> types_;
  std::vector<std::string> reasons_;
  std::vector<Subgraph> parts_;
  std::vector<Indices> members_;
};

}  // namespace camshaft::hosts::ort
