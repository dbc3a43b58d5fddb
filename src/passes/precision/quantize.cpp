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
#include "passes/precision/pack_weights.h"
#include "passes/precision/precision_facts.h"
#include "passes/precision/targets.h"

namespace camshaft::core::passes {
namespace {

/// With fewer channels to a group, as in stems and depthwise layers, 8 bits gain little and lose much.
constexpr int64_t kFewestChannels = 8;
/// Longer sums of 8-bit products could overflow int32.
constexpr int64_t kLongestSum = 1 << 16;

struct QuantizedWeights {
  Tensor quantized;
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
    int8_t* out = result.quantized.as<int8_t>().data();
    for_each([&](int64_t at, int64_t channel, float value) {
      out[at] = static_cast<int8_t>(std::lrint(value * factors[channel]));
    });
  } else {
    float* out = result.quantized.as<float>().data();
    for_each([&](int64_t at, int64_t channel, float value) { out[at] = value * factors[channel]; });
    result.quantized = convert(result.quantized, type);
  }
  evict(weights);
  return result;
}

/// Whether the op gives the same on quantised values as on the real ones, so that it can share its input's scale.
bool keeps_scale(const Op& op) {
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
    find_scale_sources();
    prepare_weights();
    find_readers();
    find_shortcuts();
  }

  Values operator()(const Node& node) {
    if (node.outputs.size() != 1) return {};
    if (state_[node.outputs[0]].weights) return {quantized_gemm(node)};
    const bool reads_quantized = node.op.is<ops::Map>() && std::any_of(node.inputs.begin(), node.inputs.end(),
                                                                       [&](Value v) { return is_shared(v); });
    return reads_quantized ? Values{map_on_quantized(node)} : Values{};
  }

 private:
  struct State {
    Value scale_source;  ///< The measured value whose scale it shares, being a view or max pooling of it.
    int distance = 0;
    std::optional<QuantizedWeights> weights;  ///< For the result of a GEMM that is quantised.
    /// For a scale source: what reads it, or the values that share its scale.
    bool read_by_int8_conv = false, read_as_float = false;
    bool is_shortcut = false;
  };

  struct Quantized {
    Value value;
    double scale;
  };

  /// Whether the value has a range of its own, which its source's scale would fit badly.
  bool has_own_range(Value value, Value source) const {
    const std::optional<Range>&own = targets_.range(value), &shared = targets_.range(source);
    // Sharing a scale saves a requantising layer, which is worth one bit.
    constexpr double kLeast = 0.5, kMost = 1.25;
    if (!own || !is_usable(*own)) return false;
    if (!shared || own->clip < kLeast * shared->clip) return true;
    // Pooling keeps the largest elements, so its result is always clipped somewhat later than its input.
    return own->clip > kMost * shared->clip && r_.source.made_by<ops::Pool>(value) == nullptr;
  }

  void find_scale_sources() {
    constexpr int kFarthest = 8;
    for (const NamedValue& input : r_.source.inputs()) state_[input.value].scale_source = input.value;
    for (const Node& node : r_.source.nodes()) {
      for (Value output : node.outputs) state_[output].scale_source = output;
      if (!keeps_scale(node.op) || state_[node.inputs[0]].distance == kFarthest) continue;
      const Value scale_source = state_[node.inputs[0]].scale_source;
      if (has_own_range(node.outputs[0], scale_source) || (node.op.is<ops::Pool>() && !targets_.range(scale_source)))
        continue;
      state_[node.outputs[0]].scale_source = scale_source;
      state_[node.outputs[0]].distance = state_[node.inputs[0]].distance + 1;
    }
  }

  bool suits(const Node& node, const PerValue<PrecisionFacts>& facts) const {
    const Precision precision = targets_.precision(node);
    const bool is_conv = node.op.is<ops::Conv>() && precision == Precision::int8;
    if (!is_eight_bit(precision) || (!is_conv && !node.op.is<ops::MatMul>())) return false;
    if (packs_weights(r_.source, node, targets_)) return false;
    const Type& weights = r_.source.type(node.inputs[1]);
    const PrecisionFacts& input = facts[node.inputs[0]];
    if (weights.dtype != DType::f32 || !is_weight(r_.source, node.inputs[1]) || is_empty(weights.shape) || input.huge ||
        input.counted || input.pinned || input.fragility.is_power || facts[node.outputs[0]].fragility.needs_wide_gemm) {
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
    if (count > kMostListed) {
      names.resize(kMostListed);
      names.push_back(fmt::format("{} more", count - kMostListed));
    }
    targets_.options().log(Severity::warning,
                           "these layers stay floats, as their inputs have no range: " + join(names));
  }

  void prepare_weights() {
    const PerValue<PrecisionFacts> facts = precision_facts(r_.source, targets_, false);
    std::vector<const Node*> gemms;
    std::vector<std::string> unranged;
    for (const Node& node : r_.source.nodes()) {
      if (!suits(node, facts)) continue;
      const std::optional<Range>& range = targets_.range(state_[node.inputs[0]].scale_source);
      if (range && is_usable(*range)) gemms.push_back(&node);
      if (!range && !node.origin.empty() && !is_weight(r_.source, node.inputs[0])) unranged.push_back(node.origin[0]);
    }
    report_unranged(unranged);
    parallel_jobs(gemms.size(), [&](size_t i) {
      const Node& node = *gemms[i];
      const DType type = targets_.precision(node) == Precision::int8 ? DType::i8 : DType::f8e4m3;
      state_[node.outputs[0]].weights =
          quantize_weights(weight_of(r_.source, node.inputs[1]), node.op.is<ops::Conv>(), type);
    });
  }

  void find_readers() {
    for (const NamedValue& output : r_.source.outputs()) state_[state_[output.value].scale_source].read_as_float = true;
    for (const Node& node : r_.source.nodes()) {
      for (Value input : node.inputs) {
        State& scale_source = state_[state_[input].scale_source];
        if (node.op.is<ops::Conv>() && state_[node.outputs[0]].weights) {
          scale_source.read_by_int8_conv = true;
        } else if (!node.op.is<ops::Map>() && !(keeps_scale(node.op) && state_[node.outputs[0]].distance > 0)) {
          scale_source.read_as_float = true;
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
    const Value scale_source = state_[value].scale_source;
    return scale_source && state_[scale_source].read_by_int8_conv && !state_[scale_source].read_as_float &&
           r_.source.producer(scale_source) != nullptr;
  }

  Quantized quantized_form(Value value, bool as_float) {
    const Value scale_source = state_[value].scale_source;
    const Node* node = r_.source.producer(value);
    // An input is quantised after its transposes, so that the one copy also changes its layout.
    const bool is_input = r_.source.producer(scale_source) == nullptr;
    if (value != scale_source && !is_input && !(as_float && node->op.is<ops::Pool>())) {
      const Quantized input = quantized_form(node->inputs[0], as_float);
      b_.set_origin(node->origin);
      return {b_.add1(node->op, {input.value}), input.scale};
    }
    const Range& range = *targets_.range(scale_source);
    const DType type = as_float ? DType::f8e4m3 : range.non_negative ? DType::u8 : DType::i8;
    const double scale = range.clip / largest(type);
    if (!is_input) b_.set_origin(node->origin);
    return {ops::map(b_, {r_[value]},
                     [&](Expr& e, std::span<const Reg> in) {
                       const Reg scaled = e.apply(Opcode::mul, in[0], e.constant(DType::f32, 1 / scale));
                       return e.cast(as_float ? scaled : e.apply(Opcode::round, scaled), type);
                     }),
            scale};
  }

  Value quantized_gemm(const Node& node) {
    QuantizedWeights weights = *std::exchange(state_[node.outputs[0]].weights, std::nullopt);
    const Quantized x = quantized_form(node.inputs[0], is_float(weights.quantized.dtype()));
    for (double& scale : weights.scales) scale *= x.scale;
    b_.set_origin(node.origin);
    const Value sums = b_.add1(node.op, {x.value, b_.constant(weights.quantized)});
    const Value scales = b_.constant(tensor_of_doubles(DType::f32, {std::ssize(weights.scales)}, weights.scales));
    return ops::map(b_, {sums, scales}, [](Expr& e, std::span<const Reg> in) {
      return e.apply(Opcode::mul, e.cast(in[0], DType::f32), in[1]);
    });
  }

  Value map_on_quantized(const Node& node) {
    Values operands = r_[node.inputs];
    std::vector<double> scales(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_shared(node.inputs[i])) continue;
      const Quantized quantized = quantized_form(node.inputs[i], false);
      operands[i] = quantized.value;
      scales[i] = quantized.scale;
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
