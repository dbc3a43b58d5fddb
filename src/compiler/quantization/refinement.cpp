// The part of the `Optimizer` that makes its choices for 8-bit products.
#include <algorithm>

#include "base/error.h"
#include "compiler/accuracy/budget.h"
#include "compiler/optimizer.h"
#include "compiler/quantization/input_study.h"
#include "compiler/quantization/product_times.h"
#include "ops/matmul.h"
#include "passes/precision/pack_weights.h"

namespace camshaft::core {
namespace {

/// An error that is not worth a longer build, nor an engine that a calibration cache cannot repeat.
constexpr double kSlightError = 0.025;
/// The most of an error that a change may leave, if it has a cost.
constexpr double kClearGain = 0.8, kSomeGain = 0.95;

/// In microseconds. Quantising the image itself costs accuracy, and keeps its preprocessing out of the stem.
constexpr double kLeastGainOfStem = 50;

/// The estimates are rough, so a product stays a float only if 8 bits would lose this much.
bool is_slower(const ProductTimes& times, bool is_cpu) {
  constexpr double kLeastMicroseconds = 5;
  // A GPU's layers overlap, which hides a part of those that only quantise.
  const double least_share = is_cpu ? 0.03 : 0.25;
  return -times.saved() > std::max(least_share * times.wide, kLeastMicroseconds);
}

std::map<std::string, passes::InputMoments> moments_for_packing(const Graph& graph, const passes::Options& options,
                                                                const InputStudy& study) {
  const passes::Targets targets(graph, options);
  std::vector<const Node*> products;
  for (const Node& node : graph.nodes()) {
    if (passes::packs_weights(graph, node, targets) && !node.origin.empty() && graph.type(node.inputs[1]).rank() == 2)
      products.push_back(&node);
  }
  std::map<std::string, passes::InputMoments> by_name;
  for (auto& [result, moments] : study.moments(products))
    by_name.emplace(graph.producer(result)->origin[0], std::move(moments));
  return by_name;
}

}  // namespace

void Optimizer::with_scheme(const std::function<void(const passes::Scheme&)>& use) {
  const passes::Options options = pass_options();
  const passes::Targets targets(structure_, options);
  if (targets.quantizes()) use(passes::Scheme(structure_, targets));
}

bool Optimizer::chooses_steps() const {
  // A model that is built on first use has only its ranges then. A caller who forces a method of calibrating gets just
  // its ranges too, and so an engine that a cache repeats.
  return options_.samples && sample_use_ == SampleUse::ranges_and_accuracy && precision_ == Precision::int8 &&
         options_.calibration == Calibration::best;
}

void Optimizer::start_choices() {
  const bool is_cpu = backends_.device->device().id == "cpu";
  choices_.has_ranges = RangeFinder::needs_names(range_options_);
  choices_.keeps_fp32 = is_cpu;
  if (passes::is_eight_bit(precision_)) recorded_ = recorded_in(options_.ranges, structure_);
  choices_.quantizes_stems = is_cpu && (recorded_.has_stems || (chooses_steps() && options_.ranges.empty()));
  // This also has the samples read, if ranges are to come from them.
  with_scheme([&](const passes::Scheme& scheme) { read_choices(options_.ranges, structure_, scheme, choices_); });
  if (!passes::is_eight_bit(precision_)) return;
  if (recorded_.used_moments && !options_.samples) {
    monitor_.log(Severity::warning,
                 "the build that gave these ranges also rounded its weights to suit its samples. Without samples, this "
                 "engine is less accurate than that one");
  }
  // A CPU only emulates FP8, and so is asked for it to see its errors.
  if (precision_ == Precision::int8 || !is_cpu) leave_slower_products();
}

void Optimizer::leave_slower_products() {
  const DType wider = passes::Targets::float_type(wider_than(precision_));
  const std::map<std::string, ProductTimes> times = product_times(narrowed(), *backends_.device, wider);
  std::vector<std::string> names;
  with_scheme([&](const passes::Scheme& scheme) {
    for (const Node* product : scheme.products()) {
      const auto own = product->origin.empty() ? times.end() : times.find(product->origin[0]);
      if (own == times.end() || options_.layer_precisions.contains(own->first)) continue;
      const bool is_stem = passes::is_stem(structure_, *product);
      if (is_stem ? own->second.saved() > kLeastGainOfStem : !is_slower(own->second, choices_.keeps_fp32)) continue;
      choices_.slower.insert(product->outputs[0]);
      if (!is_stem) names.push_back(own->first);
    }
  });
  if (names.empty()) return;
  monitor_.note(fmt::format("these layers stay floats, as they would take longer in {} on this device: {}",
                            name_of(precision_), join(names)));
}

void Optimizer::refine() {
  const bool packs = options_.weight_precision.has_value();
  if (!chooses_steps() && !(packs && sample_use_ == SampleUse::ranges_and_accuracy)) return;
  const InputStudy study(structure_, subset_.kept(), backends_, options_, monitor_);
  Measurement best = measured();
  const auto is_slight = [&] { return best.worst() <= std::min(kSlightError, tolerance_ * kRoom); };
  if (is_slight()) return;
  const auto keep_if_better = [&](const std::function<void()>& change, bool costs_time = false) {
    passes::QuantizationChoices before = choices_;
    change();
    choices_.weights.clear();
    choices_.packed_weights.clear();
    const Measurement result = measured();
    monitor_.log(Severity::verbose,
                 fmt::format("a refinement takes the mean error from {:.3g} to {:.3g}", best.mean, result.mean));
    if (result.mean < (is_slight() || costs_time ? kClearGain : kSomeGain) * best.mean) {
      best = result;
    } else {
      choices_ = std::move(before);
    }
  };
  const auto choose_steps = [&](const passes::Scheme& scheme) {
    std::vector<passes::Site> sites = scheme.sites();
    const auto is_given = [&](const passes::Site& site) {
      return range_finder_->is_given(scheme.scale_source(site.value));
    };
    std::erase_if(sites, is_given);
    study.choose_steps(scheme, sites, choices_);
  };
  const auto measure_moments = [&](const passes::Scheme& scheme) {
    choices_.moments = study.moments(scheme.products());
  };
  if (chooses_steps()) {
    keep_if_better([&] { with_scheme(choose_steps); });
    // The steps were judged layer by layer, which cannot show how much later layers magnify an error.
    bool has_stem = false;
    std::set<Value> linear_layers;
    with_scheme([&](const passes::Scheme& scheme) {
      for (const Node* product : scheme.products()) {
        has_stem = has_stem || passes::is_stem(structure_, *product);
        if (product->op.is<ops::MatMul>()) linear_layers.insert(product->outputs[0]);
      }
    });
    if (has_stem && !is_slight()) keep_if_better([&] { choices_.quantizes_stems = false; }, true);
    if (!is_slight() && linear_layers != choices_.by_rows)
      keep_if_better([&] { choices_.by_rows = linear_layers; }, true);
    keep_if_better([&] { with_scheme(measure_moments); });
  }
  if (packs) keep_if_better([&] { choices_.packing_moments = moments_for_packing(structure_, pass_options(), study); });
}

void Optimizer::drop_idle_rounding() {
  if (choices_.moments.empty() || widened().empty()) return;
  const Measurement with = measured();
  passes::QuantizationChoices before = choices_;
  choices_.moments.clear();
  choices_.weights.clear();
  const Measurement without = measured();
  if (without.worst() > tolerance_ * kRoom || with.mean < kClearGain * without.mean) choices_ = std::move(before);
}

bool Optimizer::hold_tolerance_by_rows() {
  std::vector<const Node*> products;
  std::vector<double> savings;
  with_scheme([&](const passes::Scheme& scheme) {
    for (const Node* product : scheme.products()) {
      if (!product->op.is<ops::MatMul>() || scheme.scales_rows(*product) || product->origin.empty()) continue;
      products.push_back(product);
      // Scaling a row takes time in proportion to its length.
      savings.push_back(static_cast<double>(structure_.type(product->inputs[1]).shape[0].value()));
    }
  });
  if (products.empty()) return false;
  const auto scale_rows = [&](const std::vector<bool>& chosen) {
    for (size_t i = 0; i < products.size(); ++i) {
      choices_.by_rows.erase(products[i]->outputs[0]);
      if (chosen[i]) choices_.by_rows.insert(products[i]->outputs[0]);
    }
  };
  const double before = measured().worst();
  Budget budget = spend_budget(savings, tolerance_ * kRoom, [&](const std::vector<bool>& chosen) {
    scale_rows(chosen);
    return measured().worst();
  });
  // Where it is not enough, it still spares some layers from being widened, if it helps at all.
  if (!budget.met && !(budget.error < kClearGain * before)) budget.widened.assign(products.size(), false);
  scale_rows(budget.widened);
  for (size_t i = 0; i < products.size() && budget.met; ++i) {
    if (!budget.widened[i]) continue;
    monitor_.note(fmt::format("\"{}\" is kept in {} by scaling each row as it runs: otherwise the error reached {:.3g}",
                              products[i]->origin[0], name_of(precision_), budget.error_if_narrow[i]));
  }
  return budget.met;
}

}  // namespace camshaft::core
