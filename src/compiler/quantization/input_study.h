#pragma once

#include "compiler/compile_plan.h"
#include "passes/quantization/scheme.h"

namespace camshaft::core {

/// Runs a graph in FP32 on samples, to see what its products read.
class InputStudy {
 public:
  InputStudy(const Graph& graph, std::vector<Sample> samples, const Backends& backends, const BuildOptions& options,
             const Monitor& monitor)
      : graph_(graph), samples_(std::move(samples)), backends_(backends), options_(options), monitor_(monitor) {}

  /// Gives `sites` ranges by channel, and has their readers scale rows, wherever that lessens the error clearly.
  void choose_steps(const passes::Scheme& scheme, const std::vector<passes::Site>& sites,
                    passes::QuantizationChoices& choices) const;
  /// By result, for those of `products` that read enough rows to show them.
  std::map<Value, passes::InputMoments> moments(std::vector<const Node*> products) const;

 private:
  /// Calls `visit(sample, value, tensor)` with positions in the samples and in `values`, on several threads.
  void observe(const Values& values, const std::function<void(size_t, size_t, const Tensor&)>& visit) const;

  const Graph& graph_;
  std::vector<Sample> samples_;
  const Backends& backends_;
  const BuildOptions& options_;
  const Monitor& monitor_;
};

}  // namespace camshaft::core
