#include "compiler/accuracy/range_finder.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/accuracy/histogram.h"
#include "compiler/accuracy/sample_runner.h"
#include "compiler/overflow/probe.h"
#include "ir/rewrite.h"
#include "passes/analysis/signs.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core {
namespace {

/// Each batch item's largest magnitude, at its least over the items that are not all zero. A few numbers may all be
/// small by chance, so short items are taken together.
double faintest_item(const Tensor& tensor) {
  constexpr int64_t kShortestItem = 8;
  if (tensor.size() == 0) return INFINITY;
  const int64_t own = tensor.shape().empty() ? 1 : tensor.size() / tensor.shape()[0];
  const int64_t length = own < kShortestItem ? tensor.size() : own;
  double faintest = INFINITY;
  for (int64_t start = 0; start < tensor.size(); start += length) {
    const double most = passes::largest_magnitude(tensor.as<const float>().subspan(start, length));
    if (most > 0) faintest = std::min(faintest, most);
  }
  return faintest;
}

}  // namespace

RangeFinder::RangeFinder(const Graph& imported, const Graph& structure, const ResultNames& results, Precision precision,
                         const BuildOptions& options, const Backends& backends, ForEachSample for_each_sample)
    : structure_(structure),
      precision_(precision),
      options_(options),
      backends_(backends),
      for_each_sample_(std::move(for_each_sample)) {
  if (needs_names(options)) names_.emplace(imported, structure_, results);
  const auto is_known = [&](const auto& given) { return names_->knows(given.first); };
  if (!options_.ranges.empty() && std::none_of(options_.ranges.begin(), options_.ranges.end(), is_known)) {
    fail("none of the {} ranges is for a tensor of this model; the first is for \"{}\"", options_.ranges.size(),
         options_.ranges.begin()->first);
  }
}

void RangeFinder::attach(passes::Options& options) {
  if (names_)
    options.measure = [this](const Values& values) { return found_ ? *found_ : found_.emplace(find(values)); };
  options.probe = [this] { return probed_ ? *probed_ : probed_.emplace(probe()); };
}

std::map<Origin, passes::Range> RangeFinder::probe() const {
  const auto has_bodies = [](const Node& node) { return !subgraphs_of(node.op).empty(); };
  // Samples measure all but what is inside If and Loop.
  if (options_.samples && std::ranges::none_of(structure_.nodes(), has_bodies)) return {};
  std::map<Origin, passes::Range> magnitudes = probe_magnitudes(structure_, backends_, Monitor(options_));
  if (!options_.samples) return magnitudes;
  for (const Node& node : structure_.nodes()) magnitudes.erase(node.origin);
  return magnitudes;
}

std::vector<passes::Range> RangeFinder::calibrate(const Values& values, const passes::PerValue<bool>& is_unsigned) {
  if (values.empty()) return {};
  SampleRunner runner = SampleRunner::exposing(structure_, values, backends_, options_);
  std::vector<Histogram> histograms(values.size());
  std::vector<passes::Range> ranges(values.size());
  for_each_sample_([&](const Sample& sample) {
    const std::vector<Tensor> seen = runner.run(sample);
    parallel_jobs(seen.size(), [&](size_t i) {
      const Tensor tensor = convert(seen[i], DType::f32);
      histograms[i].add(tensor.as<float>());
      ranges[i].faintest = std::min(ranges[i].faintest, faintest_item(tensor));
    });
  });
  parallel_jobs(ranges.size(), [&](size_t i) {
    // Clipping outliers makes integers finer, but does nothing for FP8.
    const Calibration method = precision_ == Precision::int8 ? options_.calibration : Calibration::min_max;
    passes::Range& range = ranges[i];
    range.largest = histograms[i].largest();
    range.non_negative = is_unsigned[values[i]];
    range.clip = histograms[i].threshold(method, range.non_negative ? 255 : 127);
  });
  return ranges;
}

std::vector<std::optional<passes::Range>> RangeFinder::find(const Values& values) {
  const passes::PerValue<bool> is_unsigned = passes::never_negative(structure_);
  std::vector<std::optional<passes::Range>> ranges(values.size());
  if (options_.samples) std::ranges::copy(calibrate(values, is_unsigned), ranges.begin());
  for (size_t i = 0; i < values.size(); ++i) {
    std::optional<passes::Range>& range = ranges[i];
    const std::optional<double> given = names_->find(options_.ranges, values[i]);
    // The range of a larger tensor that holds the value is the last resort.
    const std::optional<double> clip = given   ? given
                                       : range ? range->clip
                                               : names_->find_bound(options_.ranges, values[i]);
    if (!clip) continue;
    if (!range) range = {.largest = *clip, .non_negative = is_unsigned[values[i]]};
    // As a calibration cache rounds it, so that a build from the cache has the same scales.
    range->clip = kCacheSteps * static_cast<float>(*clip / kCacheSteps);
    names_->record(named_, values[i], range->clip);
  }
  // Where values share names, as merged projections do with their slices, this is what the cache would give them.
  for (size_t i = 0; i < values.size(); ++i) {
    if (ranges[i]) ranges[i]->clip = names_->find(named_, values[i]).value_or(ranges[i]->clip);
  }
  return ranges;
}

}  // namespace camshaft::core
