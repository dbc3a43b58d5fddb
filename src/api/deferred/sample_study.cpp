#include "api/deferred/sample_study.h"

#include <algorithm>

#include "compiler/accuracy/tolerance.h"
#include "compiler/optimizer.h"

namespace camshaft::core {
namespace {

/// Samples for which the model has one form.
using Group = std::vector<Sample>;

class SampleStudy {
 public:
  SampleStudy(DeferredModel& model, Specializer& specializer, const BuildOptions& options, const Backends& backends,
              Monitor& monitor)
      : model_(model), specializer_(specializer), options_(options), backends_(backends), monitor_(monitor) {}

  Accuracy run() {
    SampleSubset subset = measured_subset(options_);
    calibrate(grouped(read_samples(subset)));

    const std::vector<Sample> measured = subset.kept();
    const std::vector<Group> groups = grouped(measured);
    std::vector<AccuracyMeter> meters;
    for (const Group& group : groups) meters.push_back(hold_tolerance(group));

    // A later group may have widened more layers, so none is measured until all have had their turn.
    Measurement worst;
    for (size_t i = 0; i < groups.size(); ++i) {
      const Specializer::Built built = specializer_.build(specializer_.form_for(groups[i].front()));
      const Measurement measurement = meters[i].measure(SampleRunner(built.plan));
      for (const auto& [name, error] : measurement.errors) worst.errors[name] = std::max(worst.errors[name], error);
      if (worst.failure.empty()) worst.failure = measurement.failure;
    }
    judge_accuracy(worst, measured.size(), subset.offered(), options_, monitor_);
    return worst.errors;
  }

 private:
  std::vector<Sample> read_samples(SampleSubset& subset) const {
    std::vector<Sample> samples;
    for_each_sample(options_, subset, monitor_, [&](const Sample& sample) {
      // The caller may fill the same buffers again for its next sample.
      for (auto& [name, tensor] : samples.emplace_back(sample).inputs) {
        if (tensor.memory() == Memory::host) tensor = Tensor::copy_of(tensor.view());
      }
    });
    return samples;
  }

  std::vector<Group> grouped(const std::vector<Sample>& samples) const {
    std::map<std::string, Group> by_key;
    for (const Sample& sample : samples) {
      // Only an import shows all that a new form depends on.
      if (!by_key.contains(specializer_.key_for(sample))) specializer_.form_for(sample);
      by_key[specializer_.key_for(sample)].push_back(sample);
    }
    std::vector<Group> groups;
    for (auto& [key, group] : by_key) groups.push_back(std::move(group));
    return groups;
  }

  /// The group's form, with the group as its samples.
  Specializer::Form form_of(const Group& group) const {
    Specializer::Form form = specializer_.form_for(group.front());
    form.options.samples = [&group, next = size_t{0}]() mutable {
      return next < group.size() ? std::optional(group[next++]) : std::nullopt;
    };
    form.options.calibration = options_.calibration;
    form.options.tolerance = options_.tolerance;
    return form;
  }

  /// A tensor gets the widest range that it has in any form.
  void calibrate(const std::vector<Group>& groups) {
    Ranges widest = model_.ranges;
    for (const Group& group : groups) {
      Specializer::Form form = form_of(group);
      Optimizer optimizer(form.options, backends_, monitor_, SampleUse::ranges_only);
      optimizer.optimize(std::move(form.graph), form.result_names);
      for (const auto& [name, range] : optimizer.ranges()) widest[name] = std::max(widest[name], range);
    }
    model_.ranges = std::move(widest);
  }

  AccuracyMeter hold_tolerance(const Group& group) {
    Specializer::Form form = form_of(group);
    Optimizer optimizer(form.options, backends_, monitor_, SampleUse::accuracy_only);
    optimizer.optimize(std::move(form.graph), form.result_names);
    // Ranges record what an 8-bit build has widened, and leave a later group free to widen it further.
    model_.ranges.merge(optimizer.ranges());
    for (const auto& [layer, precision] : optimizer.widened()) {
      if (precision == Precision::fp32) model_.layer_precisions[layer] = precision;
    }
    return optimizer.meter().value();  // NOLINT(bugprone-unchecked-optional-access)
  }

  DeferredModel& model_;
  Specializer& specializer_;
  const BuildOptions& options_;
  const Backends& backends_;
  Monitor& monitor_;
};

}  // namespace

Accuracy study_samples(DeferredModel& model, Specializer& specializer, const BuildOptions& options,
                       const Backends& backends, Monitor& monitor) {
  return is_measured(options) ? SampleStudy(model, specializer, options, backends, monitor).run() : Accuracy();
}

}  // namespace camshaft::core
