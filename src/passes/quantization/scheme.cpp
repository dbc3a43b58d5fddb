#include "passes/quantization/scheme.h"

#include <algorithm>

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/fusion/groups.h"
#include "passes/precision/pack_weights.h"

namespace camshaft::core::passes {
namespace {

/// With fewer channels to a group, as in depthwise layers, 8 bits gain little and lose much.
constexpr int64_t kFewestChannels = 8;
/// A stem with a smaller sum is bound by its results.
constexpr int64_t kShortestStemSum = 64;
/// Longer sums of 8-bit products could overflow int32.
constexpr int64_t kLongestSum = 1 << 16;

/// Whether the op gives the same on quantised values as on the real ones, so that it can share its input's scale.
bool keeps_scale(const Op& op) {
  const auto* pool = op.as<ops::Pool>();
  return ops::is_view(op) || (pool != nullptr && pool->kind == ops::Pool::Kind::max);
}

bool keeps_channels(const Graph& graph, const Node& node) {
  const Shape &from = graph.type(node.inputs[0]).shape, &to = graph.type(node.outputs[0]).shape;
  if (from.empty() || to.empty() || from.back() != to.back()) return false;
  if (const auto* transpose = node.op.as<ops::Transpose>()) return transpose->order.back() == std::ssize(to) - 1;
  return node.op.is<ops::Reshape>() || node.op.is<ops::Pool>();
}

bool is_usable(const std::optional<Range>& range) { return range && range->clip > 1e-30 && range->clip < 1e30; }

const QuantizationChoices& choices_in(const Options& options) {
  static const QuantizationChoices kWithRanges, kWithout{.has_ranges = false};
  if (options.choices != nullptr) return *options.choices;
  return options.measure ? kWithRanges : kWithout;
}

}  // namespace

ProductWeights weights_of(const Graph& graph, const Node& product) {
  const auto* conv = product.op.as<ops::Conv>();
  return {weight_of(graph, product.inputs[1]), conv != nullptr, conv != nullptr ? conv->groups : 1};
}

bool is_stem(const Graph& graph, const Node& product) {
  const auto* conv = product.op.as<ops::Conv>();
  return conv != nullptr && conv->groups == 1 && graph.type(product.inputs[1]).shape.back().upper() < kFewestChannels;
}

bool is_padded(const Op& product) {
  const auto* conv = product.as<ops::Conv>();
  const auto pads = [](const Dim& amount) { return amount != 0; };
  return conv != nullptr &&
         (std::ranges::any_of(conv->window.before, pads) || std::ranges::any_of(conv->window.after, pads));
}

bool Site::may_have_zero_points() const {
  return std::ranges::none_of(readers, [](const Node* reader) { return is_padded(reader->op); });
}

Scheme::Scheme(const Graph& graph, const Targets& targets)
    : graph_(graph), targets_(targets), choices_(choices_in(targets.options())), state_(graph) {
  find_scale_sources();
  find_products();
  find_readers();
  find_shortcuts();
}

/// Whether the value has a range of its own, which its source's scale would fit badly.
bool Scheme::has_own_range(Value value, Value source) const {
  const std::optional<Range>&own = targets_.range(value), &shared = targets_.range(source);
  // Sharing a scale saves a requantising layer, which is worth one bit.
  constexpr double kLeast = 0.5, kMost = 1.25;
  if (!own || !is_usable(own)) return false;
  if (!shared || own->clip < kLeast * shared->clip) return true;
  // Pooling keeps the largest elements, so its result is always clipped somewhat later than its input.
  return own->clip > kMost * shared->clip && graph_.made_by<ops::Pool>(value) == nullptr;
}

void Scheme::find_scale_sources() {
  constexpr int kFarthest = 8;
  for (const NamedValue& input : graph_.inputs()) state_[input.value] = {input.value, input.value};
  for (const Node& node : graph_.nodes()) {
    for (Value output : node.outputs) state_[output] = {output, output};
    if (!keeps_scale(node.op) || state_[node.inputs[0]].distance == kFarthest) continue;
    const State& input = state_[node.inputs[0]];
    const Value result = node.outputs[0];
    if (has_own_range(result, input.scale_source) || (node.op.is<ops::Pool>() && !targets_.range(input.scale_source)))
      continue;
    state_[result] = {input.scale_source, keeps_channels(graph_, node) ? input.site : result, input.distance + 1};
  }
}

bool Scheme::suits(const Node& node, const PerValue<PrecisionFacts>& facts) const {
  const Precision precision = targets_.precision(node);
  const auto* conv = precision == Precision::int8 ? node.op.as<ops::Conv>() : nullptr;
  if (!is_eight_bit(precision) || (conv == nullptr && !node.op.is<ops::MatMul>())) return false;
  if (choices_.slower.contains(node.outputs[0]) || packs_weights(graph_, node, targets_)) return false;
  const Type& weights = graph_.type(node.inputs[1]);
  const PrecisionFacts& input = facts[node.inputs[0]];
  if (weights.dtype != DType::f32 || !is_weight(graph_, node.inputs[1]) || is_empty(weights.shape) || input.huge ||
      input.counted || input.pinned || input.fragility.is_power || facts[node.outputs[0]].fragility.needs_wide_gemm) {
    return false;
  }
  const Ints shape = eval(weights.shape);
  if (conv == nullptr) return shape.size() == 2 && shape[0] >= kFewestChannels && shape[0] <= kLongestSum;
  const int64_t depth = product(shape) / shape[0];
  if (depth > kLongestSum) return false;
  if (is_stem(graph_, node)) return choices_.quantizes_stems && shape.back() >= 3 && depth >= kShortestStemSum;
  return shape.back() >= kFewestChannels;
}

bool Scheme::scales_rows(const Node& product) const {
  if (!product.op.is<ops::MatMul>() || !graph_.type(product.inputs[0]).shape.back().is_static()) return false;
  return !choices_.has_ranges || choices_.by_rows.contains(product.outputs[0]);
}

void Scheme::find_products() {
  const PerValue<PrecisionFacts> facts = precision_facts(graph_, targets_, false);
  for (const Node& node : graph_.nodes()) {
    if (!suits(node, facts) || is_weight(graph_, node.inputs[0])) continue;
    const std::optional<Range>& range = targets_.range(scale_source(node.inputs[0]));
    if (scales_rows(node) || is_usable(range)) {
      products_.push_back(&node);
      state_[node.outputs[0]].is_quantized_product = true;
    } else if (!range && !node.origin.empty()) {
      unranged_.push_back(node.origin[0]);
    }
  }
}

void Scheme::find_readers() {
  for (const NamedValue& output : graph_.outputs()) state_[scale_source(output.value)].read_as_float = true;
  for (const Node& node : graph_.nodes()) {
    for (Value input : node.inputs) {
      State& source = state_[scale_source(input)];
      if (node.op.is<ops::Conv>() && state_[node.outputs[0]].is_quantized_product) {
        source.read_by_int8_conv = true;
      } else if (!node.op.is<ops::Map>() && !(keeps_scale(node.op) && state_[node.outputs[0]].distance > 0)) {
        source.read_as_float = true;
      }
    }
  }
}

/// A convolution that is only added to another, whose result is stored in 8 bits, is stored in 8 bits too.
void Scheme::find_shortcuts() {
  const Uses uses(graph_);
  const Groups groups(graph_, uses);
  const auto ends_int8_conv = [&](Value root) {
    const Value anchor = groups.anchor(root);
    return anchor && state_[anchor].is_quantized_product && graph_.made_by<ops::Conv>(anchor) != nullptr;
  };
  for (const Node& node : graph_.nodes()) {
    if (!node.op.is<ops::Map>()) continue;
    const Value sum = groups.root(node.outputs[0]);
    if (!ends_int8_conv(sum) || !is_shared(sum)) continue;
    for (Value input : node.inputs) {
      if (is_usable(targets_.range(input)) && ends_int8_conv(input) && uses.sole_reader(input) != nullptr &&
          graph_.type(input).shape == graph_.type(sum).shape && !targets_.pin(*graph_.producer(input))) {
        state_[input].is_shortcut = true;
      }
    }
  }
}

// Between convolutions, a residual reads the 8-bit tensor too, so that no other copy is stored. A transformer's
// residual stream has outliers that 8 bits would lose, so it stays a float.
bool Scheme::is_shared(Value value) const {
  if (state_[value].is_shortcut) return true;
  const Value source = scale_source(value);
  return state_[source].read_by_int8_conv && !state_[source].read_as_float && graph_.producer(source) != nullptr &&
         is_usable(targets_.range(source)) && graph_.type(value).rank() > 0;
}

const Range& Scheme::range(Value value) const { return targets_.range(scale_source(value)).value(); }

std::vector<Site> Scheme::sites() const {
  std::map<Value, std::vector<const Node*>> readers;
  for (const Node* product : products_) readers[site(product->inputs[0])].push_back(product);
  for (Value value{0}; value.index() < graph_.value_count(); ++value.id) {
    if (state_[value].is_shortcut) readers.try_emplace(value);
  }
  std::vector<Site> all;
  for (const auto& [value, nodes] : readers) {
    if (graph_.type(value).shape.back().is_static() && is_usable(targets_.range(scale_source(value))))
      all.push_back({value, nodes});
  }
  return all;
}

InputSteps Scheme::steps(Value value, DType type) const {
  const bool is_non_negative = range(value).non_negative;
  const auto own = choices_.channels.find(site(value));
  if (type == DType::i8 && own != choices_.channels.end()) return InputSteps::by_channel(own->second, is_non_negative);
  return InputSteps::uniform(range(value).clip, 1, type == DType::i8 && is_non_negative ? DType::u8 : type);
}

InputSteps Scheme::steps(const Node& product) const {
  const DType type = targets_.precision(product) == Precision::int8 ? DType::i8 : DType::f8e4m3;
  const auto* conv = product.op.as<ops::Conv>();
  const Shape& weights = graph_.type(product.inputs[1]).shape;
  const int64_t channels = conv != nullptr ? weights.back().value() * conv->groups : weights[0].value();
  if (!scales_rows(product)) {
    InputSteps fixed = steps(product.inputs[0], type);
    fixed.sizes.resize(channels, float{fixed.sizes[0]});
    return fixed;
  }
  const auto own = choices_.row_ranges.find(site(product.inputs[0]));
  return InputSteps::by_row(own != choices_.row_ranges.end() ? own->second : std::vector<float>(), channels, type);
}

}  // namespace camshaft::core::passes
