#include "passes/attention/quantize_attention.h"

#include <algorithm>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::passes {
namespace {

/// With fewer keys, quantising the operands costs more than it saves. With smaller heads, the softmax takes the time.
constexpr int64_t kFewestKeys = 1024, kLeastDepth = 96;
/// Room for values beyond the samples', which costs a float no precision.
constexpr double kHeadroom = 2;

/// What one unit of each operand stands for.
using Scales = std::array<double, 3>;

std::vector<const Node*> attention_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes()) {
    if (node.op.is<ops::Attention>()) nodes.push_back(&node);
  }
  return nodes;
}

/// That of the value, or of the nearest tensor that it is a view of.
std::optional<Range> range_of(const Graph& graph, Value value, const Targets& targets) {
  const Node* node = graph.producer(value);
  if (targets.range(value) || node == nullptr || !ops::is_view(node->op)) return targets.range(value);
  return range_of(graph, node->inputs[0], targets);
}

std::optional<Scales> scales_of(const Graph& graph, const Node& node, const Targets& targets,
                                const PerValue<PrecisionFacts>& facts) {
  const Type &queries = graph.type(node.inputs[0]), &keys = graph.type(node.inputs[1]);
  const bool gains = std::min(queries.shape[2].lower(), keys.shape[2].lower()) >= kFewestKeys &&
                     keys.shape[3].lower() >= kLeastDepth && !node.op.as<ops::Attention>()->key_lengths;
  if (targets.precision(node) != Precision::fp8 || keys.dtype != DType::f32 || (!gains && !targets.pin(node)))
    return std::nullopt;
  Scales scales;
  for (size_t i = 0; i < scales.size(); ++i) {
    const std::optional<Range> range = range_of(graph, node.inputs[i], targets);
    if (!range || !(range->largest > 1e-12 && range->largest < 1e12) || facts[node.inputs[i]].pinned)
      return std::nullopt;
    scales[i] = kHeadroom * range->largest / largest(DType::f8e4m3);
  }
  return scales;
}

/// It goes ahead of a transpose, so that it can join the parts of a concatenation.
Value quantized(GraphBuilder& b, Value x, double scale) {
  if (b.graph().made_by<ops::Transpose>(x) != nullptr) {
    const Node transpose = *b.graph().producer(x);
    return b.add1(transpose.op, {quantized(b, transpose.inputs[0], scale)});
  }
  return ops::map(b, {x}, [&](Expr& e, std::span<const Reg> in) {
    return e.cast(e.apply(Opcode::mul, in[0], e.constant(DType::f32, 1 / scale)), DType::f8e4m3);
  });
}

}  // namespace

Graph quantize_attention(const Graph& graph, const Graph& measured, const Targets& targets) {
  const std::vector<const Node*> before = attention_nodes(measured), after = attention_nodes(graph);
  const auto is_fp8 = [&](const Node* node) { return targets.precision(*node) == Precision::fp8; };
  if (before.size() != after.size() || std::ranges::none_of(before, is_fp8)) return graph;
  const PerValue<PrecisionFacts> facts = precision_facts(measured, targets, false);
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    const auto place = node.op.is<ops::Attention>() ? std::ranges::find(after, &node) : after.end();
    if (place == after.end()) return {};
    const std::optional<Scales> scales = scales_of(measured, *before[place - after.begin()], targets, facts);
    if (!scales) return {};
    GraphBuilder& b = r.builder;
    Values inputs = r[node.inputs];
    for (size_t i = 0; i < scales->size(); ++i) inputs[i] = quantized(b, inputs[i], (*scales)[i]);
    ops::Attention op = *node.op.as<ops::Attention>();
    op.scale *= (*scales)[0] * (*scales)[1];
    return {ops::map(b, {b.add1(op, inputs)}, [&](Expr& e, std::span<const Reg> in) {
      return e.apply(Opcode::mul, e.cast(in[0], DType::f32), e.constant(DType::f32, (*scales)[2]));
    })};
  });
}

}  // namespace camshaft::core::passes
