// What a refittable engine keeps in order to be built again: its graph with the weights as inputs, and those weights.
#pragma once

#include "camshaft/engine.h"
#include "camshaft/graph.h"
#include "support/bytes.h"

namespace camshaft::trt {

struct NamedWeights {
  /// Flat.
  Tensor values;
  /// By layer name.
  std::vector<std::pair<std::string, WeightsRole>> uses = {};
};
using WeightsTable = std::map<std::string, NamedWeights>;

/// The graph input that stands for the weights of that name.
std::string weights_input_name(const std::string& name);

/// `graph` with the weights as constants.
Graph filled_in(const Graph& graph, const WeightsTable& weights);

class RefitSource {
 public:
  /// `engine` was built from the others.
  RefitSource(const Graph& graph, WeightsTable weights, const BuildOptions& options, const Engine& engine);
  explicit RefitSource(ByteReader& in);
  void write(ByteWriter& out) const;

  /// An engine for the weights as they now are, with the tactics of `earlier`.
  Engine rebuild(const Engine& earlier, const LoadOptions& loading) const;

  WeightsTable weights;

 private:
  std::shared_ptr<const std::string> graph_;
  /// Only the options that shape the model are set, and the profiles are the engine's.
  BuildOptions options_;
};

}  // namespace camshaft::trt
