// Weights get a scale for each output channel, and activations one for each tensor, with no zero points. Quantising
// is elementwise maths, so it fuses into the layer that makes the tensor.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "ops/conv.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/fusion/groups.h"
#include "passes/passes.h"
#include "passes/precision/precision_facts.h"
#include "passes/precision/targets.h"

namespace camshaft::core::passes {
namespace {

/// With fewer channels to a group, as in stems and depthwise layers, 8 bits gain little and lose much.
constexpr int64_t kFewestChannels = 8;
/// Longer sums of 8-bit products could overflow int32.
constexpr int64_t kLongestSum = 1 << 16;

struct QuantizedWeights {
  Tensor steps;
  std::vector<double> scales;
};

/// Output channels are a convolution's first axis and a matrix's last. Nothing if a weight is not finite.
std::optional<QuantizedWeights> quantize_weights(const Tensor& weights, bool by_row, DType type) {
  const int64_t channels = by_row ? weights.shape().front() : weights.shape().back();
  const int64_t columns = by_row ? weights.size() / channels : channels, rows = weights.size() / columns;
  const auto for_each = [&](const auto& visit) {
    const float* values = weights.as<const float>().data();
    for (int64_t row = 0, at = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column, ++at) visit(at, by_row ? row : column, values[at]);
    }
  };
  std::vector<float> factors(channels);
  bool finite = true;
  for_each([&](int64_t, int64_t channel, float value) {
    factors[channel] = std::max(factors[channel], std::abs(value));
    finite &= std::isfinite(value);
  });
  if (!finite) return std::nullopt;
  QuantizedWeights result{Tensor(type == DType::i8 ? type : DType::f32, weights.shape()), {}};
  for (float& factor : factors) {
    factor = factor > 1e-30F ? static_cast<float>(largest(type) / factor) : 1;
    result.scales.push_back(1.0 / factor);
  }
  if (type == DType::i8) {
    int8_t* out = result.steps.as<int8_t>().data();
    for_each([&](int64_t at, int64_t channel, float value) {
      out[at] = static_cast<int8_t>(std::lrint(value * factors[channel]));
    });
  } else {
    float* out = result.steps.as<float>().data();
    for_each([&](int64_t at, int64_t channel, float value) { out[at] = value * factors[channel]; });
    result.steps = convert(result.steps, type);
  }
  evict(weights);
  return result;
}

/// Whether the op gives the same on 8-bit steps as on the values that they stand for.
bool keeps_steps(const Op& op) {
  const auto* pool = op.as<ops::Pool>();
  return ops::is_view(op) || (pool != nullptr && pool->kind == ops::Pool::Kind::max);
}

bool is_usable(const Range& range) { return range.clip > 1e-30 && range.clip < 1e30; }

class Quantizer {
 public:
  Quantizer(Rewriter& r, const Graph* measured, const Targets* targets)
      : r_(r), b_(r.builder), targets_(*targets), state_(r.source) {
    // Bodies of If and Loop have no measurements.
    if (&r.source != measured) return;
    find_carriers();
    prepare_weights();
    find_readers();
    find_shortcuts();
  }

  Values operator()(const Node& node) {
    if (node.outputs.size() != 1) return {};
    if (state_[node.outputs[0]].weights) return {quantized_product(node)};
    const bool reads_steps = node.op.is<ops::Map>() &&
                             std::any_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return is_shared(v); });
    return reads_steps ? Values{map_on_steps(node)} : Values{};
  }

 private:
  struct State {
    Value carrier;  ///< The measured value that this one is a view or a max pooling of.
    int distance = 0;
    std::optional<QuantizedWeights> weights;  ///< For the result of a product that is quantised.
    /// Of a carrier: who reads it and the values that it carries.
    bool read_by_int8_conv = false, read_as_float = false;
    bool is_shortcut = false;
  };

  struct Steps {
    Value value;
    double scale;
  };

  /// Whether the value was measured, or given a range, and its source's steps would fit it badly.
  bool has_own_range(Value value, Value source) const {
    const std::optional<Range>&own = targets_.range(value), &shared = targets_.range(source);
    // Sharing steps saves a layer, which is worth one bit.
    constexpr double kLeast = 0.5, kMost = 1.25;
    if (!own || !is_usable(*own)) return false;
    if (!shared || own->clip < kLeast * shared->clip) return true;
    // Pooling keeps the largest elements, so its result is always clipped somewhat later than its input.
    return own->clip > kMost * shared->clip && r_.source.made_by<ops::Pool>(value) == nullptr;
  }

  void find_carriers() {
    constexpr int kFarthest = 8;
    for (const NamedValue& input : r_.source.inputs()) state_[input.value].carrier = input.value;
    for (const Node& node : r_.source.nodes()) {
      for (Value output : node.outputs) state_[output].carrier = output;
      if (!keeps_steps(node.op) || state_[node.inputs[0]].distance == kFarthest) continue;
      const Value carrier = state_[node.inputs[0]].carrier;
      if (has_own_range(node.outputs[0], carrier) || (node.op.is<ops::Pool>() && !targets_.range(carrier))) continue;
      state_[node.outputs[0]].carrier = carrier;
      state_[node.outputs[0]].distance = state_[node.inputs[0]].distance + 1;
    }
  }

  bool suits(const Node& node, const PerValue<PrecisionFacts>& facts) const {
    const Precision precision = targets_.precision(node);
    const bool is_conv = node.op.is<ops::Conv>() && precision == Precision::int8;
    if (!is_eight_bit(precision) || (!is_conv && !node.op.is<ops::MatMul>())) return false;
    const Type& weights = r_.source.type(node.inputs[1]);
    const PrecisionFacts& input = facts[node.inputs[0]];
    if (weights.dtype != DType::f32 || !is_weight(r_.source, node.inputs[1]) || is_empty(weights.shape) || input.huge ||
        input.counted || input.pinned || input.fragility.is_power ||
        facts[node.outputs[0]].fragility.needs_wide_product) {
      return false;
    }
    const Ints shape = eval(weights.shape);
    if (is_conv) return shape.back() >= kFewestChannels && product(shape) / shape[0] <= kLongestSum;
    return shape.size() == 2 && shape[0] >= kFewestChannels && shape[0] <= kLongestSum;
  }

  void report_unranged(std::vector<std::string> names) const {
    constexpr size_t kMostListed = 8;
    const size_t count = names.size();
    if (count == 0 || !targets_.options().log) return;
    if (count > kMostListed) names.resize(kMostListed), names.push_back(fmt::format("{} more", count - kMostListed));
    targets_.options().log(Severity::warning,
                           "these layers stay floats, as their inputs have no range: " + join(names));
  }

  void prepare_weights() {
    const PerValue<PrecisionFacts> facts = precision_facts(r_.source, targets_, false);
    std::vector<const Node*> products;
    std::vector<std::string> unranged;
    for (const Node& node : r_.source.nodes()) {
      if (!suits(node, facts)) continue;
      const std::optional<Range>& range = targets_.range(state_[node.inputs[0]].carrier);
      if (range && is_usable(*range)) products.push_back(&node);
      if (!range && !node.origin.empty() && !is_weight(r_.source, node.inputs[0])) unranged.push_back(node.origin[0]);
    }
    report_unranged(unranged);
    parallel_jobs(products.size(), [&](size_t i) {
      const Node& node = *products[i];
      const DType type = targets_.precision(node) == Precision::int8 ? DType::i8 : DType::f8e4m3;
      state_[node.outputs[0]].weights =
          quantize_weights(weight_of(r_.source, node.inputs[1]), node.op.is<ops::Conv>(), type);
    });
  }

  void find_readers() {
    for (const NamedValue& output : r_.source.outputs()) state_[state_[output.value].carrier].read_as_float = true;
    for (const Node& node : r_.source.nodes()) {
      for (Value input : node.inputs) {
        State& carrier = state_[state_[input].carrier];
        if (node.op.is<ops::Conv>() && state_[node.outputs[0]].weights) {
          carrier.read_by_int8_conv = true;
        } else if (!node.op.is<ops::Map>() && !(keeps_steps(node.op) && state_[node.outputs[0]].distance > 0)) {
          carrier.read_as_float = true;
        }
      }
    }
  }

  /// A convolution that is only added to another, whose result is stored in 8 bits, is stored in 8 bits too.
  void find_shortcuts() {
    const Groups groups(r_.source, r_.uses);
    const auto ends_int8_conv = [&](Value root) {
      const Value anchor = groups.anchor(root);
      return anchor && state_[anchor].weights && r_.source.made_by<ops::Conv>(anchor) != nullptr;
    };
    for (const Node& node : r_.source.nodes()) {
      if (!node.op.is<ops::Map>()) continue;
      const Value sum = groups.root(node.outputs[0]);
      if (!ends_int8_conv(sum) || !is_shared(sum)) continue;
      for (Value input : node.inputs) {
        const std::optional<Range>& range = targets_.range(input);
        if (range && is_usable(*range) && ends_int8_conv(input) && r_.uses.sole_reader(input) != nullptr &&
            r_.source.type(input).shape == r_.source.type(sum).shape && !targets_.pin(*r_.source.producer(input))) {
          state_[input].is_shortcut = true;
        }
      }
    }
  }

  /// Between convolutions, a residual reads the 8-bit tensor too, so that no other copy is stored. A transformer's
  /// residual stream has outliers that 8 bits would lose, so it stays a float.
  bool is_shared(Value value) const {
    if (state_[value].is_shortcut) return true;
    const Value carrier = state_[value].carrier;
    return carrier && state_[carrier].read_by_int8_conv && !state_[carrier].read_as_float &&
           r_.source.producer(carrier) != nullptr;
  }

  Steps steps_of(Value value, bool as_float) {
    const Value carrier = state_[value].carrier;
    const Node* node = r_.source.producer(value);
    // An input is quantised after its transposes, so that the one copy also changes its layout.
    const bool is_input = r_.source.producer(carrier) == nullptr;
    if (value != carrier && !is_input && !(as_float && node->op.is<ops::Pool>())) {
      Steps steps = steps_of(node->inputs[0], as_float);
      b_.set_origin(node->origin);
      return {b_.add1(node->op, {steps.value}), steps.scale};
    }
    const Range& range = *targets_.range(carrier);
    const DType type = as_float ? DType::f8e4m3 : range.non_negative ? DType::u8 : DType::i8;
    const double scale = range.clip / largest(type);
    if (!is_input) b_.set_origin(node->origin);
    return {ops::map(b_, {r_[value]},
                     [&](Expr& e, std::span<const Reg> in) {
                       const Reg steps = e.apply(Opcode::mul, in[0], e.constant(DType::f32, 1 / scale));
                       return e.cast(as_float ? steps : e.apply(Opcode::round, steps), type);
                     }),
            scale};
  }

  Value quantized_product(const Node& node) {
    QuantizedWeights weights = *std::exchange(state_[node.outputs[0]].weights, std::nullopt);
    const Steps x = steps_of(node.inputs[0], is_float(weights.steps.dtype()));
    for (double& scale : weights.scales) scale *= x.scale;
    b_.set_origin(node.origin);
    const Value sums = b_.add1(node.op, {x.value, b_.constant(weights.steps)});
    const Value scales = b_.constant(tensor_of_doubles(DType::f32, {std::ssize(weights.scales)}, weights.scales));
    return ops::map(b_, {sums, scales}, [](Expr& e, std::span<const Reg> in) {
      return e.apply(Opcode::mul, e.cast(in[0], DType::f32), in[1]);
    });
  }

  Value map_on_steps(const Node& node) {
    Values operands = r_[node.inputs];
    std::vector<double> scales(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_shared(node.inputs[i])) continue;
      const Steps steps = steps_of(node.inputs[i], false);
      operands[i] = steps.value, scales[i] = steps.scale;
    }
    Expr e;
    e.finish(e.splice(node.op.as<ops::Map>()->expr, [&](const Instruction& load) {
      const Reg x = e.cast(e.load(load.integer, b_.dtype(operands[load.integer])), load.type);
      return scales[load.integer] == 0 ? x : e.apply(Opcode::mul, x, e.constant(DType::f32, scales[load.integer]));
    }));
    b_.set_origin(node.origin);
    return b_.add1(ops::Map{e}, operands);
  }

  Rewriter& r_;
  GraphBuilder& b_;
  const Targets& targets_;
  PerValue<State> state_;
};

}  // namespace

Graph quantize(const Graph& graph, const Targets& targets) { return rewrite_with<Quantizer>(graph, &graph, &targets); }

}  // namespace camshaft::core::passes
