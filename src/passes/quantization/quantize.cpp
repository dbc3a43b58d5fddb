// Weights get a scale for each output channel. Activations get fixed steps, for the tensor or for each channel, which
// are elementwise maths and so fuse into the layer that makes the tensor. Or else each row is scaled as it runs.
#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "ops/conv.h"
#include "ops/make.h"
#include "ops/pointwise.h"
#include "ops/quantize_rows.h"
#include "passes/analysis/pattern.h"
#include "passes/passes.h"
#include "passes/quantization/scheme.h"

namespace camshaft::core::passes {
namespace {

void report_unranged(const Scheme& scheme, const LogCallback& log) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> names = scheme.unranged();
  const size_t count = names.size();
  if (count == 0 || !log) return;
  if (count > kMostListed) {
    names.resize(kMostListed);
    names.push_back(fmt::format("{} more", count - kMostListed));
  }
  const char* why = scheme.choices().has_ranges ? "their inputs have no range" : "convolutions need samples or ranges";
  log(Severity::warning, fmt::format("these layers stay floats, as {}: {}", why, join(names)));
}

class Quantizer {
 public:
  Quantizer(Rewriter& r, const Graph* measured, const Targets* targets) : r_(r), b_(r.builder) {
    // Bodies of If and Loop have no measurements, and their weights are captures.
    if (&r.source != measured) return;
    report_unranged(scheme_.emplace(r.source, *targets), targets->options().log);
    prepare_weights(targets->options().choices != nullptr);
  }

  Values operator()(const Node& node) {
    if (!scheme_ || node.outputs.size() != 1) return {};
    if (const auto weights = weights_.find(&node); weights != weights_.end())
      return {quantized_product(node, weights->second)};
    const bool reads_quantized =
        node.op.is<ops::Map>() && std::ranges::any_of(node.inputs, [&](Value v) { return scheme_->is_shared(v); });
    return reads_quantized ? Values{map_on_quantized(node)} : Values{};
  }

 private:
  void prepare_weights(bool remembers) {
    const QuantizationChoices& choices = scheme_->choices();
    const std::vector<const Node*>& products = scheme_->products();
    const auto key = [&](size_t i) { return std::pair(products[i]->outputs[0], scheme_->scales_rows(*products[i])); };
    std::vector<std::optional<QuantizedWeights>> all(products.size());
    parallel_jobs(products.size(), [&](size_t i) {
      if (const auto known = choices.weights.find(key(i)); known != choices.weights.end()) {
        all[i] = known->second;
        return;
      }
      const ProductWeights weights = weights_of(r_.source, *products[i]);
      const auto moments = choices.moments.find(products[i]->outputs[0]);
      all[i] = quantize_weights(weights, scheme_->steps(*products[i]),
                                moments != choices.moments.end() ? &moments->second : nullptr);
      evict(weights.tensor);
    });
    for (size_t i = 0; i < products.size(); ++i) {
      if (remembers) choices.weights[key(i)] = all[i];
      if (std::optional<QuantizedWeights>& weights = all[i]) weights_.emplace(products[i], std::move(*weights));
    }
  }

  /// A scalar where they are all alike.
  Value by_channel(std::vector<double> values) {
    if (std::ranges::count(values, values[0]) == std::ssize(values)) return ops::scalar(b_, DType::f32, values[0]);
    return vector(values);
  }
  Value vector(const std::vector<double>& values) {
    return b_.constant(tensor_of_doubles(DType::f32, {std::ssize(values)}, values));
  }
  Value zero_points(const InputSteps& steps) {
    return by_channel({steps.zero_points.begin(), steps.zero_points.end()});
  }

  static std::vector<double> reciprocals(const InputSteps& steps) {
    std::vector<double> factors;
    for (const float size : steps.sizes) factors.push_back(1.0 / size);
    return factors;
  }

  /// Nothing needs to be credited for an input.
  void credit_maker(Value value) {
    const Node* maker = r_.source.producer(value);
    if (maker != nullptr && r_.source.producer(scheme_->scale_source(value)) != nullptr) b_.set_origin(maker->origin);
  }

  /// `type` is int8 or FP8.
  Value quantized_form(Value value, DType type) {
    const Node* node = r_.source.producer(value);
    const bool has_channels = type == DType::i8 && scheme_->choices().channels.contains(scheme_->site(value));
    const Value source = has_channels ? scheme_->site(value) : scheme_->scale_source(value);
    // An input is quantised after its transposes, so that the one copy also changes its layout.
    const bool is_input = r_.source.producer(scheme_->scale_source(value)) == nullptr;
    // On the way to a tensor's own range, a value with ranges by channel is left as it is.
    const auto is_plain = [&](Value above) { return !scheme_->choices().channels.contains(scheme_->site(above)); };
    if (value != source && !is_input && !(is_float(type) && node->op.is<ops::Pool>()) &&
        (has_channels || is_plain(node->inputs[0]))) {
      const Value input = quantized_form(node->inputs[0], type);
      b_.set_origin(node->origin);
      return b_.add1(node->op, {input});
    }
    const InputSteps steps = scheme_->steps(value, type);
    credit_maker(value);
    Values inputs = {r_[value], by_channel(reciprocals(steps))};
    if (!steps.zero_points.empty()) inputs.push_back(zero_points(steps));
    return ops::map(b_, inputs, [&](Expr& e, std::span<const Reg> in) {
      Reg scaled = e.apply(Opcode::mul, in[0], in[1]);
      if (in.size() > 2) scaled = e.apply(Opcode::add, scaled, in[2]);
      return e.cast(is_float(type) ? scaled : e.apply(Opcode::round, scaled), steps.type);
    });
  }

  /// The rows' scales, and their steps.
  Values quantized_rows(Value value, const InputSteps& steps) {
    credit_maker(value);
    Values inputs = {r_[value]};
    if (!steps.is_uniform() || steps.sizes[0] != 1)
      inputs.push_back(b_.constant(tensor_of_doubles(DType::f32, {1, std::ssize(steps.sizes)}, reciprocals(steps))));
    return b_.add(ops::QuantizeRows{steps.type, steps.rotation}, inputs);
  }

  Value quantized_product(const Node& node, const QuantizedWeights& weights) {
    const Values x = scheme_->scales_rows(node) ? quantized_rows(node.inputs[0], scheme_->steps(node))
                                                : Values{quantized_form(node.inputs[0], weights.steps.dtype())};
    b_.set_origin(node.origin);
    const Value sums = b_.add1(node.op, {x.back(), b_.constant(weights.steps)});
    Value result = ops::map(b_, {sums, vector(weights.scales)}, [](Expr& e, std::span<const Reg> in) {
      return e.apply(Opcode::mul, e.cast(in[0], DType::f32), in[1]);
    });
    if (x.size() > 1) result = ops::apply(b_, Opcode::mul, {result, x[0]});
    return weights.shifts.empty() ? result : ops::apply(b_, Opcode::add, {result, vector(weights.shifts)});
  }

  Value dequantized(Value value, const Origin& origin) {
    const Value quantized = quantized_form(value, DType::i8);
    const InputSteps steps = scheme_->steps(value, DType::i8);
    b_.set_origin(origin);
    Values inputs = {quantized, by_channel({steps.sizes.begin(), steps.sizes.end()})};
    if (!steps.zero_points.empty()) inputs.push_back(zero_points(steps));
    return ops::map(b_, inputs, [](Expr& e, std::span<const Reg> in) {
      const Reg real = e.cast(in[0], DType::f32);
      return e.apply(Opcode::mul, in.size() > 2 ? e.apply(Opcode::sub, real, in[2]) : real, in[1]);
    });
  }

  /// The dequantising is part of the reader's own Map, so that several readers do not share, and so store, its result.
  Value map_on_quantized(const Node& node) {
    Values operands = r_[node.inputs];
    std::map<int64_t, std::pair<Expr, int64_t>> dequantizers;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!scheme_->is_shared(node.inputs[i])) continue;
      const Value real = dequantized(node.inputs[i], node.origin);
      const Node* maths = b_.graph().producer(real);
      if (!maths->op.is<ops::Map>()) continue;
      dequantizers[static_cast<int64_t>(i)] = {maths->op.as<ops::Map>()->expr, std::ssize(operands)};
      operands.insert(operands.end(), maths->inputs.begin(), maths->inputs.end());
    }
    Expr e;
    e.finish(e.splice(node.op.as<ops::Map>()->expr, [&](const Instruction& load) {
      const auto found = dequantizers.find(load.integer);
      if (found == dequantizers.end()) return e.add(load);
      const int64_t first = found->second.second;
      return e.splice(found->second.first,
                      [&](const Instruction& own) { return e.load(first + own.integer, own.type); });
    }));
    b_.set_origin(node.origin);
    return emit_map(b_, e, operands, r_.source.type(node.outputs[0]).rank());
  }

  Rewriter& r_;
  GraphBuilder& b_;
  std::optional<Scheme> scheme_;
  std::map<const Node*, QuantizedWeights> weights_;
};

}  // namespace

Graph quantize(const Graph& graph, const Targets& targets) { return rewrite_with<Quantizer>(graph, &graph, &targets); }

}  // namespace camshaft::core::passes
