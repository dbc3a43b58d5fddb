#include <cmath>

#include "ops/make.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "passes/progression.h"
#include "passes/term.h"
#include "passes/walk.h"
#include "passes/weights.h"

namespace camshaft::core::passes {
namespace {

/// A bias of at most this leaves a key no weight beside one with no bias.
constexpr double kHiding = -1e4;

bool is_causal_constant(const Graph& graph, Value bias, const Dim& queries, const Dim& keys) {
  if (graph.type(bias).shape != Shape{1, 1, queries, keys} || !is_weight(graph, bias)) return false;
  const std::vector<double> values = to_doubles(weight_of(graph, bias));
  const int64_t width = keys.value(), past = width - queries.value();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % width <= i / width + past ? values[i] != 0 : !(values[i] <= kHiding)) return false;
  }
  return true;
}

/// Whether `test` compares ranges so that it holds for the keys up to `past` after the query, or for just the others.
bool compares_positions(const Graph& graph, const Term& test, bool when_visible, const Dim& past) {
  if ((!test.is(Opcode::less) && !test.is(Opcode::less_equal)) || !test[0].value() || !test[1].value()) return false;
  const std::optional<View> key = as_progression(graph, test[when_visible ? 0 : 1].value());
  const std::optional<View> query = as_progression(graph, test[when_visible ? 1 : 0].value());
  if (!key || !query || key->strides != Shape{0, 0, 0, 1} || query->strides != Shape{0, 0, 1, 0}) return false;
  return query->offset - key->offset == past + (test.is(Opcode::less) == when_visible ? 1 : 0);
}

class RecognizeCausal {
 public:
  explicit RecognizeCausal(Rewriter& r) : r_(r) {}

  Values operator()(const Node& node) {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention == nullptr || attention->causal || node.inputs.size() != 4) return {};
    const Dim &queries = r_.source.type(node.inputs[0]).shape[2], &keys = r_.source.type(node.inputs[1]).shape[2];
    if ((keys - queries).lower() < 0 || queries == 1) return {};
    const Value bias = node.inputs[3];
    const Shape& shape = r_.source.type(bias).shape;
    if (shape[2] != queries || shape[3] != keys) return {};
    // Every layer of a model reads one mask.
    auto known = rests_.find(bias);
    if (known == rests_.end()) known = rests_.emplace(bias, without_causal_part(bias, queries, keys)).first;
    if (!known->second) return {};
    ops::Attention causal = *attention;
    causal.causal = true;
    Values inputs = r_[node.inputs];
    inputs.back() = *known->second;
    if (!inputs.back()) inputs.pop_back();
    return r_.builder.add(causal, inputs);
  }

 private:
  /// Nothing if the mask is not causal, and no value if it is only that.
  std::optional<Value> without_causal_part(Value bias, const Dim& queries, const Dim& keys) {
    if (is_causal_constant(r_.source, bias, queries, keys)) return Value{};
    const Term mask(r_.source, bias);
    if (!mask.is(Opcode::select)) return std::nullopt;
    const bool keeps = mask[1].is(0.0);
    const std::optional<double> fill = mask[keeps ? 2 : 1].constant();
    if (!mask[keeps ? 1 : 2].is(0.0) || !fill || !(*fill <= kHiding)) return std::nullopt;
    const Term test = mask[0];
    if (compares_positions(r_.source, test, keeps, keys - queries)) return Value{};
    // With a finite fill, a row that sees nothing attends to later keys as well.
    if (!keeps || !std::isinf(*fill) || !test.is(Opcode::bit_and)) return std::nullopt;
    for (size_t i = 0; i < 2; ++i) {
      if (!compares_positions(r_.source, test[i], true, keys - queries)) continue;
      GraphBuilder& b = r_.builder;
      return ops::apply(b, Opcode::select,
                        {test[1 - i].emit(r_), ops::scalar(b, mask.type(), 0), ops::scalar(b, mask.type(), *fill)});
    }
    return std::nullopt;
  }

  Rewriter& r_;
  std::map<Value, std::optional<Value>> rests_;
};

}  // namespace

Graph recognize_causal(const Graph& graph) { return rewrite_with<RecognizeCausal>(graph); }

}  // namespace camshaft::core::passes
