#include "compiler/quantization/recorded_choices.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/accuracy/tensor_names.h"
#include "ir/nested_nodes.h"

namespace camshaft::core {
namespace {

constexpr const char* kUsedMoments = "#rounded";
constexpr const char* kHasStems = "#stems";

std::optional<double> entry(const Ranges& ranges, const std::string& name) {
  // In caches written through TensorRT's interface, what names no tensor ends in "#".
  auto found = ranges.find(name);
  if (found == ranges.end()) found = ranges.find(name + "#");
  return found != ranges.end() ? std::optional(found->second) : std::nullopt;
}

std::string widening_entry(const std::string& layer, Precision precision) {
  return fmt::format("{}#{}", layer, name_of(precision));
}

/// A name for each product, and for each site. A node's second product, as in an LSTM, is "<node>#1".
class Names {
 public:
  explicit Names(const Graph& graph) : graph_(graph) {
    std::map<std::string, int> counts;
    for (const Node& node : graph.nodes()) {
      if (!passes::is_gemm(node.op) || node.origin.empty()) continue;
      const int count = counts[node.origin[0]]++;
      names_[&node] = count == 0 ? node.origin[0] : fmt::format("{}#{}", node.origin[0], count);
    }
  }

  /// Empty if it has none.
  std::string of(const Node& product) const { return names_.contains(&product) ? names_.at(&product) : ""; }

  /// Its readers' own names for it, so that it is still found when some of them are floats.
  std::vector<std::string> of(const passes::Site& site) const {
    std::vector<std::string> stems;
    for (const Node* reader : site.readers) {
      if (!of(*reader).empty()) stems.push_back(of(*reader) + "#in");
    }
    const Node* maker = graph_.producer(site.value);
    if (site.readers.empty() && !maker->origin.empty()) stems.push_back(maker->origin.back() + "#out");
    return stems;
  }

 private:
  const Graph& graph_;
  std::map<const Node*, std::string> names_;
};

/// Empty unless there is a usable entry for each channel, and no more.
std::vector<float> read_channels(const Ranges& ranges, const std::string& stem, int64_t channels) {
  std::vector<float> values;
  for (int64_t c = 0; c <= channels; ++c) {
    const std::optional<double> range = entry(ranges, stem + std::to_string(c));
    if (!range || !(*range < 1e30)) break;
    values.push_back(passes::shortened(static_cast<float>(*range)));
  }
  return std::ssize(values) == channels ? values : std::vector<float>();
}

void record_channels(const std::vector<float>& values, const std::string& stem, Ranges& ranges) {
  for (size_t c = 0; c < values.size(); ++c) ranges[stem + std::to_string(c)] = values[c];
}

}  // namespace

std::vector<std::string> product_names(const Graph& graph) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Node* node : nested_nodes(graph)) {
    if (passes::multiplied_inputs(node->op) > 0 && !node->origin.empty() && seen.insert(node->origin[0]).second)
      names.push_back(node->origin[0]);
  }
  return names;
}

RecordedChoices recorded_in(const Ranges& ranges, const Graph& graph) {
  if (ranges.empty()) return {};
  RecordedChoices recorded{.used_moments = entry(ranges, kUsedMoments).has_value(),
                           .has_stems = entry(ranges, kHasStems).has_value()};
  for (const std::string& layer : product_names(graph)) {
    for (const Precision precision : {Precision::fp16, Precision::fp32}) {
      if (entry(ranges, widening_entry(layer, precision))) recorded.widened[layer] = precision;
    }
  }
  return recorded;
}

void record(const RecordedChoices& recorded, Ranges& ranges) {
  for (const auto& [layer, precision] : recorded.widened) ranges[widening_entry(layer, precision)] = kCacheSteps;
  if (recorded.used_moments) ranges[kUsedMoments] = kCacheSteps;
}

void read_choices(const Ranges& ranges, const Graph& graph, const passes::Scheme& scheme,
                  passes::QuantizationChoices& choices) {
  const Names names(graph);
  for (const Node& node : graph.nodes()) {
    if (!names.of(node).empty() && entry(ranges, names.of(node) + "#rows")) choices.by_rows.insert(node.outputs[0]);
  }
  for (const passes::Site& site : scheme.sites()) {
    const int64_t channels = graph.type(site.value).shape.back().value();
    for (const std::string& stem : names.of(site)) {
      const passes::ChannelRanges own{read_channels(ranges, stem, channels),
                                      read_channels(ranges, stem + "-", channels)};
      if (!own.above.empty() && (own.below.empty() || site.may_have_zero_points())) choices.channels[site.value] = own;
      if (std::vector<float> sizes = read_channels(ranges, stem + "*", channels); !sizes.empty())
        choices.row_ranges[site.value] = std::move(sizes);
    }
  }
}

void record_choices(const Graph& graph, const passes::Scheme& scheme, Ranges& ranges) {
  const Names names(graph);
  const passes::QuantizationChoices& choices = scheme.choices();
  for (const passes::Site& site : scheme.sites()) {
    bool scales_rows = false;
    for (const Node* reader : site.readers) {
      if (passes::is_stem(graph, *reader)) ranges[kHasStems] = kCacheSteps;
      if (!scheme.scales_rows(*reader) || names.of(*reader).empty()) continue;
      ranges[names.of(*reader) + "#rows"] = kCacheSteps;
      scales_rows = true;
    }
    const std::vector<std::string> stems = names.of(site);
    if (stems.empty()) continue;
    if (const auto own = choices.channels.find(site.value); own != choices.channels.end()) {
      record_channels(own->second.above, stems[0], ranges);
      record_channels(own->second.below, stems[0] + "-", ranges);
    }
    if (const auto own = choices.row_ranges.find(site.value); scales_rows && own != choices.row_ranges.end())
      record_channels(own->second, stems[0] + "*", ranges);
  }
}

}  // namespace camshaft::core
