#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/accuracy/accuracy.h"
#include "compiler/accuracy/range_finder.h"
#include "compiler/accuracy/sample_subset.h"
#include "compiler/quantization/recorded_choices.h"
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
  const Pins& widened() const { return recorded_.widened; }
  /// Set by `optimize`, if there is anything to measure.
  const std::optional<AccuracyMeter>& meter() const { return meter_; }
  /// The finished plan's errors on the samples, if there are any to measure. Throws if it breaks the tolerance.
  Accuracy measure(const std::shared_ptr<const Plan>& plan);

 private:
  /// Tuned tactics sum in another order than trials do, so those must hold this share of the tolerance.
  static constexpr double kRoom = 0.97;

  Precision supported_precision() const;
  Model model_of(Graph graph, Precision precision) const;
  /// With the caller's pins, those in `recorded_`, and `more`.
  passes::Options pass_options(const Pins& more = {}, bool quietly = true);
  Model narrowed(const Pins& more = {}, bool quietly = true);
  Model in_fp32(const Graph& graph) const;
  /// Makes `meter_`, from the samples that calibration has read or else from the caller.
  void prepare_meter();
  Measurement measured(const Pins& more = {}, double enough = INFINITY);
  /// The next precision that the device computes in.
  Precision wider_than(Precision precision) const;

  // These are in quantization/refinement.cpp.

  /// Calls `use` with the 8-bit products as they now stand.
  void with_scheme(const std::function<void(const passes::Scheme&)>& use);
  /// Whether the samples may give tensors other steps than one range does, and weights other rounding.
  bool chooses_steps() const;
  /// Makes the choices that need no samples.
  void start_choices();
  void leave_slower_products();
  /// Tries better steps for activations, and then better rounding of weights, for as long as the error is not slight.
  void refine();
  /// The layers that gained from better rounding may since have been widened.
  void drop_idle_rounding();
  /// Has products scale their rows, if that lessens an error beyond the tolerance. Returns whether it now holds.
  bool hold_tolerance_by_rows();

  /// The products that must be widened to hold the tolerance.
  Pins hold_tolerance();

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
  /// By this build, or by the one that the given ranges came from.
  RecordedChoices recorded_;
  passes::QuantizationChoices choices_;
  /// The entries that stand for `choices_`.
  Ranges chosen_ranges_;
  size_t trials_ = 0;
};

}  // namespace camshaft::core
