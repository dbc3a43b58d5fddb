#include "passes/precision/targets.h"

#include <algorithm>

#include "base/error.h"
#include "ops/views.h"
#include "passes/fusion/groups.h"
#include "passes/quantization/choices.h"

namespace camshaft::core::passes {
namespace {

/// Other inputs will go somewhat further than the samples did, and much further than made-up ones.
constexpr double kRoomBeyondSamples = 2, kRoomBeyondMadeUp = 8;

/// The FP32 values that depend on inputs and are written to memory, and the slices of them, with their names.
std::vector<std::pair<Value, Origin>> stored_activations(const Graph& graph) {
  const Uses uses(graph);
  const Groups groups(graph, uses);
  PerValue<bool> varies(graph);
  std::vector<std::pair<Value, Origin>> result;
  const auto add = [&](Value value, const Origin& origin) {
    if (graph.type(value).dtype == DType::f32 && groups.is_stored(value)) result.emplace_back(value, origin);
  };
  for (const NamedValue& input : graph.inputs()) {
    varies[input.value] = true;
    add(input.value, {input.name});
  }
  for (const Node& node : graph.nodes()) {
    if (std::none_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return varies[v]; })) continue;
    for (Value output : node.outputs) {
      varies[output] = true;
      if (!ops::is_view(node.op) || node.op.is<ops::Slice>()) add(output, node.origin);
    }
  }
  return result;
}

int width(Precision precision) {
  return is_eight_bit(precision) ? 1 : static_cast<int>(size_of(Targets::float_type(precision)));
}

}  // namespace

Targets::Targets(const Graph& graph, const Options& options) : options_(options), ranges_(graph) {
  if (options.measure && (quantizes() || narrow() == DType::f16)) measure(graph);
  if (options.probe && narrow() == DType::f16) probe();
}

void Targets::measure(const Graph& graph) {
  const auto activations = stored_activations(graph);
  Values values;
  for (const auto& [value, origin] : activations) values.push_back(value);
  const std::vector<std::optional<Range>> ranges = options_.measure(values);
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<Range>& range = ranges.at(i);
    ranges_[values[i]] = range;
    if (narrow() != DType::f16 || !range || graph.made_by<ops::Slice>(values[i]) != nullptr) continue;
    if (range->largest > largest(DType::f16) / kRoomBeyondSamples) {
      keep_wide(activations[i].second, fmt::format("it reached {:g} on the samples", range->largest));
    } else if (range->faintest < kSmallestNormalHalf * kRoomBeyondSamples) {
      keep_wide(activations[i].second, fmt::format("it was no more than {:g} on a sample", range->faintest));
    }
  }
}

void Targets::probe() {
  for (const auto& [origin, range] : options_.probe()) {
    if (range.largest > largest(DType::f16) / kRoomBeyondMadeUp) {
      keep_wide(origin, fmt::format("it reached {:g} on made-up inputs", range.largest));
    } else if (range.faintest < kSmallestNormalHalf) {
      keep_wide(origin, fmt::format("it was no more than {:g} on made-up inputs", range.faintest));
    }
  }
}

void Targets::keep_wide(const Origin& origin, const std::string& why) {
  if (!out_of_range_.insert(origin).second || !options_.log) return;
  options_.log(Severity::info,
               fmt::format("the result of \"{}\" is stored in float32: {}", origin.empty() ? "" : origin[0], why));
}

bool Targets::quantizes() const {
  const auto pins_eight_bits = [](const auto& pin) { return is_eight_bit(pin.second); };
  return is_eight_bit(options_.precision) || std::any_of(options_.pins.begin(), options_.pins.end(), pins_eight_bits);
}

std::optional<Precision> Targets::pin(const Node& node) const {
  std::optional<Precision> widest;
  for (const std::string& name : node.origin) {
    const auto found = options_.pins.find(name);
    if (found != options_.pins.end() && (!widest || width(found->second) > width(*widest))) widest = found->second;
  }
  return widest;
}

DType Targets::float_type(const Node& node) const { return beside(precision(node)); }

DType Targets::beside(Precision precision) const {
  const bool keeps_fp32 = precision == Precision::int8 && options_.choices != nullptr && options_.choices->keeps_fp32;
  return keeps_fp32 ? DType::f32 : float_type(precision);
}

DType Targets::float_type(Precision precision) {
  if (precision == Precision::fp32 || precision == Precision::tf32) return DType::f32;
  return precision == Precision::bf16 ? DType::bf16 : DType::f16;
}

}  // namespace camshaft::core::passes
