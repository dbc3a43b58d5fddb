#pragma once

#include <memory>
#include <vector>

#include "compiler/compile_plan.h"
#include "runtime/session.h"

namespace camshaft::core {

/// Runs a plan on the caller's samples. It is more forgiving than a context: floats are converted to the input's type,
/// and a sample is repeated to fill a batch that must be larger.
class SampleRunner {
 public:
  explicit SampleRunner(std::shared_ptr<const Plan> plan) : session_(std::move(plan)) {}
  /// Builds `model` without timing.
  SampleRunner(const Model& model, const Backends& backends, const LoadOptions& options);
  /// Runs `graph` in FP32, and gives `values` in place of its outputs.
  static SampleRunner exposing(const Graph& graph, const Values& values, const Backends& backends,
                               const BuildOptions& options);

  /// The outputs, on the host. Errors name the sample.
  std::vector<Tensor> run(const Sample& sample);

 private:
  Session session_;
};

/// The sample's tensors as `SampleRunner` passes them, in the order of `ports`.
std::vector<Tensor> inputs_for(const std::vector<Port>& ports, const Sample& sample);

}  // namespace camshaft::core
