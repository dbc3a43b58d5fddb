#include "compiler/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compiler/accuracy/budget.h"
#include "compiler/accuracy/tolerance.h"
#include "compiler/overflow/probe.h"
#include "compiler/profiles.h"
#include "compiler/quantization/product_times.h"
#include "ir/nested_nodes.h"
#include "passes/precision/targets.h"
#include "passes/precision/widen.h"

namespace camshaft::core {
namespace {

Precision next_wider(Precision precision) {
  return passes::is_eight_bit(precision) ? Precision::fp16 : Precision::fp32;
}

}  // namespace

void require_layers(const Graph& graph, const std::map<std::string, Precision>& layer_precisions) {
  if (layer_precisions.empty()) return;
  std::vector<std::string> names;
  for (const Node* node : nested_nodes(graph)) names.insert(names.end(), node->origin.begin(), node->origin.end());
  for (const auto& [name, precision] : layer_precisions) {
    if (std::find(names.begin(), names.end(), name) == names.end())
      fail("a precision is given for \"{}\", but no node of the model that computes anything has that name", name);
  }
}

Optimizer::Optimizer(const BuildOptions& options, const Backends& backends, Monitor& monitor, SampleUse sample_use)
    : options_(options),
      sample_use_(sample_use),
      range_options_(options),
      backends_(backends),
      monitor_(monitor),
      profiles_(profiles_of(options)),
      precision_(supported_precision()),
      tolerance_(sample_use == SampleUse::ranges_only ? INFINITY : tolerance_of(options)),
      subset_(measured_subset(options)) {
  require_valid_accuracy_options(options);
  if (sample_use == SampleUse::accuracy_only) range_options_.samples = {};
}

Precision Optimizer::supported_precision() const {
  const DeviceInfo& device = backends_.device->device();
  Precision precision = options_.precision;
  if (backends_.device->is_host()) {
    if (precision != Precision::fp32)
      monitor_.log(Severity::info, "the CPU rounds narrow floats as a GPU would, and sums them in FP32");
    return precision;
  }
  const auto is_fast = [&] {
    return std::find(device.features.begin(), device.features.end(), name_of(precision)) != device.features.end();
  };
  while (precision != Precision::fp32 && !is_fast()) precision = next_wider(precision);
  if (precision != options_.precision) {
    monitor_.log(Severity::warning, fmt::format("{} has no fast {}, so the engine uses {}", device.name,
                                                name_of(options_.precision), name_of(precision)));
  }
  return precision;
}

Model Optimizer::model_of(Graph graph, Precision precision) const {
  return {std::move(graph), precision, options_.disabled_passes, profiles_};
}

Model Optimizer::in_fp32(const Graph& graph) const {
  return model_of(passes::optimize_precision(graph, {.disabled = options_.disabled_passes}), Precision::fp32);
}

passes::Options Optimizer::pass_options(const Pins& more, bool quietly) {
  passes::Options options{precision_, options_.io_precision, options_.disabled_passes};
  if (!quietly) options.log = [&](Severity severity, std::string_view message) { monitor_.log(severity, message); };
  range_finder_->attach(options);
  options.tick = [&](size_t done, size_t total) { monitor_.tick("optimise", done, total); };
  options.weight_precision = options_.weight_precision;
  options.pins = options_.layer_precisions;
  options.pins.insert(more.begin(), more.end());
  options.pins.insert(widened().begin(), widened().end());
  options.choices = &choices_;
  return options;
}

Model Optimizer::narrowed(const Pins& more, bool quietly) {
  const passes::Options options = pass_options(more, quietly);
  Model model = model_of(passes::optimize_precision(structure_, options), precision_);
  const bool has_halves = may_use_halves(precision_) && !(precision_ == Precision::int8 && choices_.keeps_fp32);
  const auto pins_halves = [](const auto& pin) { return may_use_halves(pin.second); };
  const bool may_narrow = has_halves || options.io_precision || std::ranges::any_of(options.pins, pins_halves);
  model.is_narrowed = may_narrow && !passes::computes_in_halves(structure_);
  return model;
}

void Optimizer::prepare_meter() {
  if (subset_.offered() == 0) for_each_sample(options_, subset_, monitor_, [](const Sample&) {});
  meter_.emplace(subset_.kept(), in_fp32(structure_), backends_, options_, monitor_);
  if (meter_->unmeasured().empty()) return;
  monitor_.log(Severity::warning, "these outputs depend on unseeded random numbers, so their error is not measured: " +
                                      join(meter_->unmeasured()));
}

Measurement Optimizer::measured(const Pins& more, double enough) {
  monitor_.tick("budget", trials_++, 0);
  return meter_.value().measure({narrowed(more), backends_, options_}, enough);
}

Precision Optimizer::wider_than(Precision precision) const {
  return precision == Precision::int8 && choices_.keeps_fp32 ? Precision::fp32 : next_wider(precision);
}

Optimizer::Pins Optimizer::hold_tolerance() {
  if (measured({}, tolerance_).worst() <= tolerance_ * kRoom || hold_tolerance_by_rows()) return {};
  std::vector<std::string> layers = product_names(structure_);
  std::erase_if(layers, [&](const std::string& name) { return options_.layer_precisions.contains(name); });
  for (Precision wider = wider_than(precision_);; wider = wider_than(wider)) {
    auto times = product_times(narrowed(), *backends_.device, passes::Targets::float_type(wider));
    std::vector<double> savings;
    for (const std::string& layer : layers) savings.push_back(times[layer].saved());
    // What the given ranges have widened is never made narrower.
    const auto pins_for = [&](const std::vector<bool>& widened) {
      Pins pins;
      for (size_t i = 0; i < layers.size(); ++i) {
        if (widened[i] && !(recorded_.widened.contains(layers[i]) && wider == Precision::fp16)) pins[layers[i]] = wider;
      }
      return pins;
    };
    Measurement last;
    const Budget budget = spend_budget(savings, tolerance_ * kRoom, [&](const std::vector<bool>& widened) {
      last = measured(pins_for(widened), tolerance_);
      return last.worst();
    });
    if (budget.met) {
      for (size_t i = 0; i < layers.size(); ++i) {
        if (!budget.widened[i]) continue;
        monitor_.note(fmt::format("\"{}\" is kept in {}: in {} the error reached {:.3g}", layers[i], name_of(wider),
                                  name_of(precision_), budget.error_if_narrow[i]));
      }
      return pins_for(budget.widened);
    }
    if (wider != Precision::fp32) continue;
    fail(
        "the {}tolerance {:g} cannot be met in {}: with every product in fp32{} the error is still {:.3g}{}. Raise it, "
        "or build in fp32 with the model's own input and output types",
        options_.tolerance ? "" : "default ", tolerance_, name_of(precision_),
        options_.layer_precisions.empty() ? "" : ", bar those given a precision,", budget.error,
        last.failure.empty() ? "" : fmt::format(" ({})", last.failure));
  }
}

Model Optimizer::optimize(Graph graph, const ResultNames& results) {
  if (graph.outputs().empty()) fail("the model has no outputs; mark at least one");
  graph = apply_profiles(graph, profiles_);
  const auto tick = [&](size_t done, size_t total) { monitor_.tick("optimise", done, total); };
  const Graph imported = RangeFinder::needs_names(range_options_) ? graph : Graph();
  passes::Options structure_options{precision_, options_.io_precision, options_.disabled_passes, {}, tick};
  structure_options.skip_padding = options_.skip_padding;
  if (options_.weight_precision == WeightPrecision::int4) {
    // A layer that is pruned to the last token would show too little.
    passes::Options unpruned = structure_options;
    unpruned.disabled.emplace_back("prune_rows");
    choices_.packing_importance = probe_importance(passes::optimize_structure(graph, unpruned), backends_, monitor_);
  }
  structure_ = passes::optimize_structure(std::move(graph), structure_options);
  range_finder_.emplace(imported, structure_, results, precision_, range_options_, backends_,
                        [this](const auto& visit) { for_each_sample(options_, subset_, monitor_, visit); });
  start_choices();
  if (is_measured(options_) && sample_use_ != SampleUse::ranges_only) {
    prepare_meter();
    refine();
  }
  if (std::isfinite(tolerance_)) {
    for (const auto& [layer, precision] : hold_tolerance()) recorded_.widened[layer] = precision;
    drop_idle_rounding();
  }
  recorded_.used_moments = !choices_.moments.empty();
  Model model = narrowed({}, false);
  if (choices_.has_ranges)
    with_scheme([&](const passes::Scheme& scheme) { record_choices(structure_, scheme, chosen_ranges_); });
  choices_ = {};
  model.graph = own_weights(model.graph);
  structure_ = {};
  return model;
}

Ranges Optimizer::ranges() const {
  Ranges ranges = range_finder_->named();
  ranges.insert(chosen_ranges_.begin(), chosen_ranges_.end());
  if (passes::is_eight_bit(precision_)) record(recorded_, ranges);
  return ranges;
}

Accuracy Optimizer::measure(const std::shared_ptr<const Plan>& plan) {
  if (!meter_) return {};
  const Measurement measurement = meter_->measure(SampleRunner(plan));
  judge_accuracy(measurement, meter_->sample_count(), subset_.offered(), options_, monitor_);
  return measurement.errors;
}

}  // namespace camshaft::core
