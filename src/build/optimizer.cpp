#include "build/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/difference.h"
#include "base/error.h"
#include "build/budget.h"
#include "build/profiles.h"
#include "ir/rewrite.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "passes/widen.h"

namespace camshaft::core {
namespace {

Precision next_wider(Precision precision) {
  return precision == Precision::int8 || precision == Precision::fp8 ? Precision::fp16 : Precision::fp32;
}

void collect_names(const Graph& graph, bool only_products, std::vector<std::string>& names) {
  for (const Node& node : graph.nodes()) {
    const Op& op = node.op;
    for (const Subgraph& body : subgraphs_of(op)) collect_names(*body, only_products, names);
    if (!only_products) {
      names.insert(names.end(), node.origin.begin(), node.origin.end());
    } else if (op.is<ops::MatMul>() || op.is<ops::Conv>() || op.is<ops::ConvTranspose>() || op.is<ops::Attention>()) {
      if (!node.origin.empty() && std::find(names.begin(), names.end(), node.origin[0]) == names.end())
        names.push_back(node.origin[0]);
    }
  }
}

}  // namespace

Optimizer::Optimizer(const BuildOptions& options, const Backends& backends, Monitor& monitor)
    : options_(options),
      backends_(backends),
      monitor_(monitor),
      profiles_(profiles_of(options)),
      precision_(supported_precision()) {
  if (options.tolerance && !(*options.tolerance > 0))
    fail("the tolerance is {}, but must be positive", *options.tolerance);
  if (options.tolerance && !options.samples) fail("a tolerance needs samples to hold it on");
  require_valid(options.ranges);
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

Model Optimizer::narrowed(const Pins& pins, bool quietly) {
  passes::Options options{precision_, options_.io_precision, options_.disabled_passes};
  if (!quietly) options.log = [&](Severity severity, std::string_view message) { monitor_.log(severity, message); };
  range_finder_->attach(options);
  options.pins = options_.layer_precisions;
  options.pins.insert(pins.begin(), pins.end());
  Model model = model_of(passes::optimize_precision(structure_, options), precision_);
  const bool may_narrow = may_use_halves(precision_) || options.io_precision || !options.pins.empty();
  model.is_narrowed = may_narrow && !passes::computes_in_halves(structure_);
  return model;
}

void Optimizer::for_each_sample(const std::function<void(const Sample&)>& visit) {
  size_t count = 0;
  for (const Judged& judged : judged_) {
    monitor_.tick("calibrate", count++, judged_.size());
    visit(judged.sample);
  }
  if (count > 0) return;
  while (std::optional<Sample> sample = options_.samples()) {
    monitor_.tick("calibrate", count++, 0);
    if (sample->name.empty()) sample->name = std::to_string(count - 1);
    visit(*sample);
  }
  if (count == 0) fail("there are no samples; give at least one");
}

double Optimizer::error(SampleRunner runner, double enough) const {
  double worst = 0;
  for (auto judged = judged_.begin(); judged != judged_.end() && worst <= enough; ++judged) {
    const std::vector<Tensor> outputs = runner.run(judged->sample);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& truth = judged->truth[i];
      if (!is_float(truth.dtype())) continue;
      if (outputs[i].shape() != truth.shape()) return INFINITY;
      Difference difference;
      difference.add(truth.dtype(), convert(outputs[i], truth.dtype()).data(), truth.data(), truth.size());
      worst = std::max(worst, difference.relative());
    }
  }
  return worst;
}

Model Optimizer::hold_tolerance(double tolerance) {
  std::vector<Judged> judged;
  {
    SampleRunner exact(in_fp32(structure_), backends_, options_);
    for_each_sample([&](const Sample& sample) { judged.push_back({sample, exact.run(sample)}); });
  }
  judged_ = std::move(judged);

  std::vector<std::string> layers;
  collect_names(structure_, true, layers);
  std::erase_if(layers, [&](const std::string& name) { return options_.layer_precisions.contains(name); });
  size_t trials = 0;
  for (Precision wider = next_wider(precision_);; wider = next_wider(wider)) {
    const auto pins_for = [&](const std::vector<bool>& widened) {
      Pins pins;
      for (size_t i = 0; i < layers.size(); ++i) {
        if (widened[i]) pins[layers[i]] = wider;
      }
      return pins;
    };
    // Tuned tactics sum in another order than these trials do, so some room is left.
    constexpr double kRoom = 0.97;
    const Budget budget = spend_budget(layers.size(), tolerance * kRoom, [&](const std::vector<bool>& widened) {
      monitor_.tick("budget", trials++, 0);
      return error({narrowed(pins_for(widened), true), backends_, options_}, tolerance);
    });
    if (budget.met) {
      for (size_t i = 0; i < layers.size(); ++i) {
        if (!budget.widened[i]) continue;
        monitor_.note(fmt::format("\"{}\" is kept in {}: in {} the error reached {:.3g}", layers[i], name_of(wider),
                                  name_of(precision_), budget.error_if_narrow[i]));
      }
      return narrowed(pins_for(budget.widened), false);
    }
    if (wider != Precision::fp32) continue;
    fail(
        "the tolerance {:g} cannot be met in {}: with every product in fp32 the error is still {:.3g}. Raise it, or "
        "build in fp32 with the model's own input and output types",
        tolerance, name_of(precision_), budget.error);
  }
}

Model Optimizer::optimize(Graph graph, ResultNames results) {
  if (graph.outputs().empty()) fail("the model has no outputs; mark at least one");
  std::vector<std::string> names;
  if (!options_.layer_precisions.empty()) collect_names(graph, false, names);
  for (const auto& [name, precision] : options_.layer_precisions) {
    if (std::find(names.begin(), names.end(), name) == names.end())
      fail("a precision is given for \"{}\", but no node of the model that computes anything has that name", name);
  }
  graph = apply_profiles(graph, profiles_);
  const auto tick = [&](size_t done, size_t total) { monitor_.tick("optimise", done, total); };
  const Graph imported = RangeFinder::needs_names(options_) ? graph : Graph();
  structure_ = passes::optimize_structure(std::move(graph),
                                          {precision_, options_.io_precision, options_.disabled_passes, {}, tick});
  range_finder_.emplace(imported, structure_, std::move(results), precision_, options_, backends_,
                        [this](const auto& visit) { for_each_sample(visit); });
  Model model = options_.tolerance ? hold_tolerance(*options_.tolerance) : narrowed({}, false);
  model.graph = own_weights(model.graph);
  structure_ = {};
  return model;
}

void Optimizer::verify(const std::shared_ptr<const Plan>& plan) {
  if (!options_.tolerance) return;
  const double reached = error(SampleRunner(plan), INFINITY);
  if (reached > *options_.tolerance) {
    fail(
        "the finished engine's error is {:.3g}, over the tolerance {:g}, which its untuned form held. Build with "
        "tuning off, or with a lower tolerance",
        reached, *options_.tolerance);
  }
  monitor_.note(fmt::format("the error on {} samples is at most {:.3g}, within the tolerance {:g}", judged_.size(),
                            reached, *options_.tolerance));
}

}  // namespace camshaft::core
