#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/accuracy/accuracy.h"
#include "compiler/accuracy/range_finder.h"
#include "compiler/accuracy/sample_subset.h"
#include "passes/pipeline.h"

namespace camshaft::core {

/// Makes the portable model: it applies the profiles and the passes, calibrates on the samples, and holds the
/// tolerance.
class Optimizer {
 public:
  Optimizer(const BuildOptions& options, const Backends& backends, Monitor& monitor);

  /// The result owns its weights.
  Model optimize(Graph graph, ResultNames results);
  /// Those that `optimize` measured or was given, with an entry for each layer that was widened.
  Ranges ranges() const;
  /// The finished plan's errors on the samples, if there are any to measure. Throws if it breaks the tolerance.
  Accuracy measure(const std::shared_ptr<const Plan>& plan);

 private:
  using Pins = std::map<std::string, Precision>;

  Precision supported_precision() const;
  Model model_of(Graph graph, Precision precision) const;
  /// With the caller's pins, those in `widened_`, and `more`.
  Model narrowed(const Pins& more, bool quietly);
  Model in_fp32(const Graph& graph) const;
  /// It can be called once.
  void for_each_sample(const std::function<void(const Sample&)>& visit);
  /// Makes `meter_`, from the samples that calibration has read or else from the caller.
  void prepare_meter();
  /// The products that must be widened for `all_narrow` to hold the tolerance.
  Pins hold_tolerance(const Model& all_narrow);

  const BuildOptions& options_;
  const Backends& backends_;
  Monitor& monitor_;
  std::vector<Profile> profiles_;
  Precision precision_;
  /// The caller's or the default. It is infinite where there is none.
  double tolerance_;
  Graph structure_;
  std::optional<RangeFinder> range_finder_;
  SampleSubset subset_;
  std::optional<AccuracyMeter> meter_;
  /// For the tolerance, by this build or by the one that the given ranges came from.
  Pins widened_;
};

}  // namespace camshaft::core
