#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "build/sample_runner.h"
#include "build/tensor_names.h"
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
  const Ranges& ranges() const { return named_ranges_; }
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
  std::vector<passes::Range> calibrate(const Values& values);
  /// The given ranges, and for the other values those that the samples show.
  std::vector<std::optional<passes::Range>> find_ranges(const Values& values);
  /// The largest relative error of any output on any sample. It stops once that passes `enough`.
  double error(SampleRunner runner, double enough) const;
  Model hold_tolerance(double tolerance);

  const BuildOptions& options_;
  const Backends& backends_;
  Monitor& monitor_;
  std::vector<Profile> profiles_;
  Precision precision_;
  Graph structure_;
  std::optional<TensorNames> names_;
  std::optional<std::vector<std::optional<passes::Range>>> ranges_;
  Ranges named_ranges_;
  /// Samples are kept only for a tolerance.
  std::vector<Judged> judged_;
};

}  // namespace camshaft::core
