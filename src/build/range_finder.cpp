#include "build/range_finder.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "build/histogram.h"
#include "build/profiles.h"
#include "build/sample_runner.h"
#include "ir/builder.h"
#include "passes/signs.h"

namespace camshaft::core {
namespace {

/// `graph`, giving `values` in place of its outputs.
Graph exposing(const Graph& graph, const Values& values) {
  GraphBuilder builder(graph.symbol_count());
  Values moved(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) moved[value.index()] = builder.input(name, graph.type(value));
  for (const Guard& guard : graph.guards()) builder.add_guard(guard);
  for (const Node& node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(moved[input.index()]);
    builder.set_origin(node.origin);
    const Values outputs = builder.add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) moved[node.outputs[i].index()] = outputs[i];
  }
  for (size_t i = 0; i < values.size(); ++i) builder.output(std::to_string(i), moved[values[i].index()]);
  return builder.finish();
}

}  // namespace

RangeFinder::RangeFinder(const Graph& imported, const Graph& structure, ResultNames results, Precision precision,
                         const BuildOptions& options, const Backends& backends, ForEachSample for_each_sample)
    : structure_(structure),
      precision_(precision),
      options_(options),
      backends_(backends),
      for_each_sample_(std::move(for_each_sample)) {
  if (needs_names(options)) names_.emplace(imported, structure_, std::move(results));
  const auto is_known = [&](const auto& given) { return names_->knows(given.first); };
  if (!options_.ranges.empty() && std::none_of(options_.ranges.begin(), options_.ranges.end(), is_known)) {
    fail("none of the {} ranges is for a tensor of this model; the first is for \"{}\"", options_.ranges.size(),
         options_.ranges.begin()->first);
  }
}

void RangeFinder::attach(passes::Options& options) {
  if (names_)
    options.measure = [this](const Values& values) { return found_ ? *found_ : found_.emplace(find(values)); };
}

std::vector<passes::Range> RangeFinder::calibrate(const Values& values) {
  if (values.empty()) return {};
  Graph exposed = passes::optimize_precision(exposing(structure_, values), {.disabled = options_.disabled_passes});
  SampleRunner runner({std::move(exposed), Precision::fp32, options_.disabled_passes, profiles_of(options_)}, backends_,
                      options_);
  std::vector<Histogram> histograms(values.size());
  for_each_sample_([&](const Sample& sample) {
    const std::vector<Tensor> seen = runner.run(sample);
    parallel_jobs(seen.size(), [&](size_t i) { histograms[i].add(convert(seen[i], DType::f32).as<float>()); });
  });
  std::vector<passes::Range> ranges(values.size());
  parallel_jobs(ranges.size(), [&](size_t i) {
    const Histogram& seen = histograms[i];
    // Only integer steps get finer when outliers are clipped.
    const Calibration method = precision_ == Precision::int8 ? options_.calibration : Calibration::min_max;
    ranges[i] = {seen.largest(), seen.threshold(method, seen.non_negative() ? 255 : 127), seen.non_negative()};
  });
  return ranges;
}

std::vector<std::optional<passes::Range>> RangeFinder::find(const Values& values) {
  const std::vector<passes::Range> measured = options_.samples ? calibrate(values) : std::vector<passes::Range>();
  const passes::PerValue<bool> is_unsigned = passes::never_negative(structure_);
  std::vector<std::optional<passes::Range>> ranges(values.size());
  std::copy(measured.begin(), measured.end(), ranges.begin());
  for (size_t i = 0; i < values.size(); ++i) {
    std::optional<passes::Range>& range = ranges[i];
    if (const std::optional<double> given = names_->find(options_.ranges, values[i]))
      range = {range ? range->largest : *given, *given, is_unsigned[values[i]]};
    if (!range) continue;
    // As a calibration cache rounds it, so that a build from the cache has the same scales.
    range->clip = kCacheSteps * static_cast<float>(range->clip / kCacheSteps);
    names_->record(named_, values[i], range->clip);
  }
  return ranges;
}

}  // namespace camshaft::core
