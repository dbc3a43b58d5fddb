#include "compiler/accuracy/tolerance.h"

#include "base/error.h"
#include "compiler/accuracy/tensor_names.h"
#include "passes/precision/targets.h"

namespace camshaft::core {

void require_valid_accuracy_options(const BuildOptions& options) {
  require_valid(options.ranges);
  if (!options.tolerance) return;
  if (!(*options.tolerance > 0)) fail("the tolerance is {}, but must be positive", *options.tolerance);
  if (std::isfinite(*options.tolerance) && !options.samples) fail("a tolerance needs samples to hold it on");
}

double tolerance_of(const BuildOptions& options) {
  const bool has_default = options.samples && passes::is_eight_bit(options.precision);
  return options.tolerance.value_or(has_default ? kEightBitTolerance : INFINITY);
}

bool is_measured(const BuildOptions& options) {
  const bool is_lowered = options.precision != Precision::fp32 || options.io_precision || options.weight_precision ||
                          !options.layer_precisions.empty();
  return options.samples && (is_lowered || options.tolerance);
}

SampleSubset measured_subset(const BuildOptions& options) {
  // Each trial runs the measured samples, so they are few unless the caller has asked for a tolerance on all.
  constexpr size_t kMostSamples = 32;
  constexpr size_t kMostBytes = size_t{32} << 20;
  if (options.tolerance && std::isfinite(*options.tolerance)) return {SIZE_MAX, SIZE_MAX};
  return {kMostSamples, kMostBytes};
}

void for_each_sample(const BuildOptions& options, SampleSubset& subset, const Monitor& monitor,
                     const std::function<void(const Sample&)>& visit) {
  while (std::optional<Sample> sample = options.samples()) {
    monitor.tick("calibrate", subset.offered(), 0);
    if (sample->name.empty()) sample->name = std::to_string(subset.offered());
    visit(*sample);
    subset.offer(*sample);
  }
  if (subset.offered() == 0) fail("there are no samples; give at least one");
}

void judge_accuracy(const Measurement& measurement, size_t measured, size_t offered, const BuildOptions& options,
                    Monitor& monitor) {
  if (measurement.errors.empty()) return;
  if (!measurement.failure.empty()) monitor.log(Severity::warning, "the engine fails on " + measurement.failure);
  const double tolerance = tolerance_of(options);
  const double reached = measurement.worst();
  const std::string of_all = measured < offered ? fmt::format(" of the {}", offered) : "";
  const std::string result = fmt::format("the error on {}{} samples is at most {:.3g}", measured, of_all, reached);
  if (std::isinf(tolerance)) {
    monitor.note(result);
  } else if (reached <= tolerance) {
    monitor.note(fmt::format("{}, within the tolerance {:g}", result, tolerance));
  } else if (!options.tolerance && reached <= 2 * tolerance) {
    // One close label that a tuned tactic tips should not end a build whose caller set no limit.
    monitor.log(Severity::warning,
                fmt::format("{}, over the default tolerance {:g}, which the untuned engine held", result, tolerance));
  } else {
    fail(
        "the finished engine's error is {:.3g}, over the tolerance {:g}, which its untuned form held. Build with "
        "tuning off, or with a lower tolerance",
        reached, tolerance);
  }
}

}  // namespace camshaft::core
