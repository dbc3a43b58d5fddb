#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/accuracy/accuracy.h"
#include "compiler/accuracy/range_finder.h"
#include "compiler/accuracy/sample_subset.h"
#include "passes/pipeline.h"

namespace camshaft::core {

/// Throws unless each of the layers that are given a precision is in `graph`.
void require_layers(const Graph& graph, const std::map<std::string, Precision>& layer_precisions);

/// What an `Optimizer` reads the samples for. A model that is built on first use takes the two steps apart.
enum class SampleUse : uint8_t { ranges_and_accuracy, ranges_only, accuracy_only };

/// Makes the portable model: it applies the profiles and the passes, calibrates on the samples, and holds the
/// tolerance.
class Optimizer {
 public:
  /// Precisions by the names of the model's nodes.
  using Pins = std::map<std::string, Precision>;

  Optimizer(const BuildOptions& options, const Backends& backends, Monitor& monitor,
            SampleUse sample_use = SampleUse::ranges_and_accuracy);

  /// The result owns its weights.
  Model optimize(Graph graph, const ResultNames& results);
  /// Those that `optimize` measured or was given, with an entry for each layer that was widened.
  Ranges ranges() const;
  const Pins& widened() const { return widened_; }
  /// Set by `optimize`, if there is anything to measure.
  const std::optional<AccuracyMeter>& meter() const { return meter_; }
  /// The finished plan's errors on the samples, if there are any to measure. Throws if it breaks the tolerance.
  Accuracy measure(const std::shared_ptr<const Plan>& plan);

 private:
  Precision supported_precision() const;
  Model model_of(Graph graph, Precision precision) const;
  /// With the caller's pins, those in `widened_`, and `more`.
  Model narrowed(const Pins& more, bool quietly);
  Model in_fp32(const Graph& graph) const;
  /// Makes `meter_`, from the samples that calibration has read or else from the caller.
  void prepare_meter();
  /// The products that must be widened for `all_narrow` to hold the tolerance.
  Pins hold_tolerance(const Model& all_narrow);

  const BuildOptions& options_;
  SampleUse sample_use_;
  /// `options_`, without the samples unless ranges are to come from them.
  BuildOptions range_options_;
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
