#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "build/range_finder.h"
#include "build/sample_runner.h"
#include "passes/pipeline.h"

namespace camshaft::core {

/// Makes the portable model: it applies the profiles and the passes, calibrates on the samples, and holds the
/// tolerance.
class Optimizer {
 public:
  Optimizer(const BuildOptions& options, const Backends& backends, Monitor& monitor);

  /// The result owns its weights.
  Model optimize(Graph graph, ResultNames results);
  /// Those that `optimize` measured or was given.
  const Ranges& ranges() const { return range_finder_->named(); }
  /// Throws unless the finished plan holds the tolerance.
  void verify(const std::shared_ptr<const Plan>& plan);

 private:
  using Pins = std::map<std::string, Precision>;
  struct Judged {
    Sample sample;
    std::vector<Tensor> truth;
  };

  Precision supported_precision() const;
  Model model_of(Graph graph, Precision precision) const;
  Model narrowed(const Pins& pins, bool quietly);
  Model in_fp32(const Graph& graph) const;
  void for_each_sample(const std::function<void(const Sample&)>& visit);
  /// The largest relative error of any output on any sample. It stops once that passes `enough`.
  double error(SampleRunner runner, double enough) const;
  Model hold_tolerance(double tolerance);

  const BuildOptions& options_;
  const Backends& backends_;
  Monitor& monitor_;
  std::vector<Profile> profiles_;
  Precision precision_;
  Graph structure_;
  std::optional<RangeFinder> range_finder_;
  /// Samples are kept only for a tolerance.
  std::vector<Judged> judged_;
};

}  // namespace camshaft::core
