#include "compiler/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compiler/accuracy/budget.h"
#include "compiler/accuracy/tolerance.h"
#include "compiler/profiles.h"
#include "ir/rewrite.h"
#include "ops/matmul.h"
#include "passes/precision/targets.h"
#include "passes/precision/widen.h"

namespace camshaft::core {
namespace {

Precision next_wider(Precision precision) {
  return passes::is_eight_bit(precision) ? Precision::fp16 : Precision::fp32;
}

/// The name under which ranges record that a layer was widened, so that a build from a calibration cache alone is as
/// accurate as the one that wrote it.
std::string widening_entry(const std::string& layer, Precision precision) {
  return fmt::format("{}#{}", layer, name_of(precision));
}

void collect_names(const Graph& graph, bool only_products, std::vector<std::string>& names) {
  for (const Node& node : graph.nodes()) {
    const Op& op = node.op;
    for (const Subgraph& body : subgraphs_of(op)) collect_names(*body, only_products, names);
    if (!only_products) {
      names.insert(names.end(), node.origin.begin(), node.origin.end());
    } else if (passes::is_product(op) || op.is<ops::Attention>()) {
      if (!node.origin.empty() && std::find(names.begin(), names.end(), node.origin[0]) == names.end())
        names.push_back(node.origin[0]);
    }
  }
}

std::map<std::string, Precision> widenings_in(const Ranges& ranges, const Graph& graph) {
  std::vector<std::string> layers;
  if (!ranges.empty()) collect_names(graph, true, layers);
  std::map<std::string, Precision> widened;
  for (const std::string& layer : layers) {
    for (const Precision precision : {Precision::fp16, Precision::fp32}) {
      // In caches written through TensorRT's interface, what names no tensor ends in "#".
      const std::string entry = widening_entry(layer, precision);
      if (ranges.contains(entry) || ranges.contains(entry + "#")) widened[layer] = precision;
    }
  }
  return widened;
}

}  // namespace

void require_layers(const Graph& graph, const std::map<std::string, Precision>& layer_precisions) {
  std::vector<std::string> names;
  if (!layer_precisions.empty()) collect_names(graph, false, names);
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

Model Optimizer::narrowed(const Pins& more, bool quietly) {
  passes::Options options{precision_, options_.io_precision, options_.disabled_passes};
  if (!quietly) options.log = [&](Severity severity, std::string_view message) { monitor_.log(severity, message); };
  range_finder_->attach(options);
  options.tick = [&](size_t done, size_t total) { monitor_.tick("optimise", done, total); };
  options.weight_precision = options_.weight_precision;
  options.pins = options_.layer_precisions;
  options.pins.insert(more.begin(), more.end());
  options.pins.insert(widened_.begin(), widened_.end());
  Model model = model_of(passes::optimize_precision(structure_, options), precision_);
  const bool may_narrow = may_use_halves(precision_) || options.io_precision || !options.pins.empty();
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

Optimizer::Pins Optimizer::hold_tolerance(const Model& all_narrow) {
  std::vector<std::string> layers;
  collect_names(structure_, true, layers);
  std::erase_if(layers, [&](const std::string& name) { return options_.layer_precisions.contains(name); });
  size_t trials = 0;
  for (Precision wider = next_wider(precision_);; wider = next_wider(wider)) {
    // What the given ranges have widened is never made narrower.
    const auto pins_for = [&](const std::vector<bool>& widened) {
      Pins pins;
      for (size_t i = 0; i < layers.size(); ++i) {
        if (widened[i] && !(widened_.contains(layers[i]) && wider == Precision::fp16)) pins[layers[i]] = wider;
      }
      return pins;
    };
    // Tuned tactics sum in another order than these trials do, so some room is left.
    constexpr double kRoom = 0.97;
    Measurement last;
    const Budget budget = spend_budget(layers.size(), tolerance_ * kRoom, [&](const std::vector<bool>& widened) {
      monitor_.tick("budget", trials++, 0);
      const Pins pins = pins_for(widened);
      last = meter_->measure({pins.empty() ? all_narrow : narrowed(pins, true), backends_, options_}, tolerance_);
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
  structure_ = passes::optimize_structure(std::move(graph), structure_options);
  range_finder_.emplace(imported, structure_, results, precision_, range_options_, backends_,
                        [this](const auto& visit) { for_each_sample(options_, subset_, monitor_, visit); });
  if (passes::is_eight_bit(precision_)) widened_ = widenings_in(options_.ranges, structure_);
  const bool has_tolerance = std::isfinite(tolerance_);
  Model model = narrowed({}, has_tolerance);
  if (is_measured(options_) && sample_use_ != SampleUse::ranges_only) prepare_meter();
  if (has_tolerance) {
    for (const auto& [layer, precision] : hold_tolerance(model)) widened_[layer] = precision;
    model = {};  // So that two sets of weights are not held at once.
    model = narrowed({}, false);
  }
  model.graph = own_weights(model.graph);
  structure_ = {};
  return model;
}

Ranges Optimizer::ranges() const {
  Ranges ranges = range_finder_->named();
  if (!passes::is_eight_bit(precision_)) return ranges;
  for (const auto& [layer, precision] : widened_) ranges[widening_entry(layer, precision)] = kCacheSteps;
  return ranges;
}

Accuracy Optimizer::measure(const std::shared_ptr<const Plan>& plan) {
  if (!meter_) return {};
  const Measurement measurement = meter_->measure(SampleRunner(plan));
  judge_accuracy(measurement, meter_->sample_count(), subset_.offered(), options_, monitor_);
  return measurement.errors;
}

}  // namespace camshaft::core
