#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/accuracy/tensor_names.h"
#include "compiler/compile_plan.h"
#include "passes/analysis/walk.h"
#include "passes/pipeline.h"

namespace camshaft::core {

/// Calls its argument with each of the caller's samples.
using ForEachSample = std::function<void(const std::function<void(const Sample&)>&)>;

/// Tells the precision passes what a graph's values hold, from the caller's ranges and from runs in FP32: on the
/// samples, or else on made-up inputs.
class RangeFinder {
 public:
  /// Whether the model's own tensor names matter. If not, the constructor does not read `imported`.
  static bool needs_names(const BuildOptions& options) { return options.samples || !options.ranges.empty(); }

  /// `structure` is `imported` after the portable passes, and must live until the passes have last run on it.
  /// `for_each_sample` is called at most once, and only if the options have samples.
  RangeFinder(const Graph& imported, const Graph& structure, const ResultNames& results, Precision precision,
              const BuildOptions& options, const Backends& backends, ForEachSample for_each_sample);

  /// Lets passes that run on `structure` with these options measure it. All such runs share one measurement.
  void attach(passes::Options& options);
  /// Those that were measured on samples or given, by the model's names.
  const Ranges& named() const { return named_; }
  /// Whether the caller gave the value's range.
  bool is_given(Value value) const { return names_ && names_->find(options_.ranges, value); }

 private:
  std::vector<passes::Range> calibrate(const Values& values, const passes::PerValue<bool>& is_unsigned);
  std::map<Origin, passes::Range> probe() const;
  /// The given ranges, and for the other values those that the samples show.
  std::vector<std::optional<passes::Range>> find(const Values& values);

  const Graph& structure_;
  Precision precision_;
  const BuildOptions& options_;
  const Backends& backends_;
  ForEachSample for_each_sample_;
  std::optional<TensorNames> names_;
  std::optional<std::vector<std::optional<passes::Range>>> found_;
  std::optional<std::map<Origin, passes::Range>> probed_;
  Ranges named_;
};

}  // namespace camshaft::core
