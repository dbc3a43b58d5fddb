#include "passes/precision/precision_facts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/plugin.h"
#include "ops/pointwise.h"
#include "ops/quantize_rows.h"
#include "ops/quantized_matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::passes {
namespace {

using Facts = PerValue<PrecisionFacts>;

bool is_byte(DType type) { return size_of(type) == 1 && type != DType::boolean; }

bool is_cache_write(const Node* node) {
  const auto* scatter = node != nullptr ? node->op.as<ops::Scatter>() : nullptr;
  return scatter != nullptr && scatter->unique_indices && scatter->combine == ops::Scatter::Combine::replace;
}

void note_readers(const Graph& graph, const Node& node, const Targets& targets, Facts& facts) {
  PrecisionFacts results;
  bool quantizes = false;
  for (Value output : node.outputs) {
    const DType type = graph.type(output).dtype;
    if (type == DType::f32 || is_byte(type)) results = facts[output];
    quantizes = is_byte(type) && (node.op.is<ops::Map>() || node.op.is<ops::QuantizeRows>());
  }
  const size_t multiplied = multiplied_inputs(node.op), moved = quantizes ? node.inputs.size() : moved_inputs(node);
  const bool is_wide =
      multiplied > 0 && (targets.float_type(node) != targets.narrow() || results.fragility.needs_wide_gemm);
  for (size_t i = 0; i < (multiplied > 0 ? multiplied : node.inputs.size()); ++i) {
    PrecisionFacts& input = facts[node.inputs[i]];
    input.feeds_gemm |= (multiplied > 0 && !is_wide) || (i < moved && results.feeds_gemm);
    input.leads_to_gemm |= multiplied > 0 ? !is_wide : results.leads_to_gemm;
    input.read_wide |= is_wide || ((is_rearrangement(node.op) || node.op.is<ops::Pool>()) && results.read_wide);
  }
}

/// A huge constant that only bounds or is compared does not reach the result.
bool passes_huge_constant(const Expr& expr, double limit) {
  for (const Instruction& instruction : expr.code()) {
    if (!is_float(instruction.type)) continue;
    for (int i = 0; i < info(instruction.opcode).arity; ++i) {
      const Instruction& argument = expr[instruction.args[i]];
      if (argument.opcode != Opcode::constant || !std::isfinite(argument.real) || std::abs(argument.real) <= limit)
        continue;
      if (instruction.opcode != (argument.real > 0 ? Opcode::min : Opcode::max)) return true;
    }
  }
  return false;
}

/// Whether the model's own maths made the value. Widening an input, a weight or a plugin's result asks for nothing.
bool is_computed(const Graph& graph, Value value) {
  if (is_quantized(graph, value)) return false;
  const Node* node = graph.producer(trace(graph, value).root);
  if (node != nullptr && node->op.is<ops::Gather>()) node = graph.producer(trace(graph, node->inputs[0]).root);
  return node != nullptr && !node->op.is<Constant>() && !node->op.is<ops::Plugin>();
}

bool widens_computed_value(const Graph& graph, const Node& map, const Instruction& instruction) {
  if (instruction.opcode != Opcode::cast || instruction.type != DType::f32) return false;
  const Instruction& source = map.op.as<ops::Map>()->expr[instruction.args[0]];
  return is_narrow_float(source.type) && size_of(source.type) == 2 &&
         (source.opcode != Opcode::load || is_computed(graph, map.inputs[source.integer]));
}

void describe_map(const Graph& graph, const Node& node, double limit, const Facts& facts, PrecisionFacts& result) {
  const Expr& expr = node.op.as<ops::Map>()->expr;
  result.huge |= passes_huge_constant(expr, limit);
  bool has_integers = false, has_reals = false;
  for (Value input : node.inputs) {
    const DType type = graph.type(input).dtype;
    if (is_quantized(graph, input)) {
      has_reals = true;
    } else if (facts[input].counted || (is_integer(type) && size_of(type) > 1)) {
      has_integers = true;
    } else if (is_float(type) && graph.constant(trace(graph, input).root) == nullptr) {
      has_reals = true;
    }
  }
  for (const Instruction& instruction : expr.code()) {
    has_reals |= instruction.opcode == Opcode::sin || instruction.opcode == Opcode::cos;
    result.pinned |= widens_computed_value(graph, node, instruction);
  }
  result.counted = has_integers && !has_reals;
}

void note_inputs(const Graph& graph, const Node& node, const Targets& targets, Facts& facts) {
  // A few masks may be added together.
  const double limit = largest(targets.narrow() == DType::f32 ? DType::f16 : targets.narrow()) / 4;
  const bool bounds = multiplied_inputs(node.op) > 0 || node.op.is<ops::Softmax>() || node.op.is<ops::Norm>();
  for (Value output : node.outputs) {
    if (graph.type(output).dtype != DType::f32) continue;
    PrecisionFacts& result = facts[output];
    result.out_of_range = ops::is_view(node.op) ? facts[node.inputs[0]].out_of_range
                                                : !node.inputs.empty() && targets.is_out_of_range(node.origin);
    for (Value input : node.inputs) {
      result.huge |= facts[input].huge && !bounds;
      result.counted |= facts[input].counted && ops::is_view(node.op);
      result.pinned |= facts[input].pinned;
    }
    if (node.op.is<ops::Map>()) describe_map(graph, node, limit, facts, result);
    // The weights of GEMMs are measured when they are converted, so that they are read once.
    if (const Tensor* constant = graph.constant(output); constant != nullptr && constant->size() <= (1 << 20)) {
      result.huge = largest_magnitude(*constant) > limit;
    }
  }
}

}  // namespace

Facts precision_facts(const Graph& graph, const Targets& targets, bool narrow_outputs) {
  Facts facts(graph);
  for (const NamedValue& output : graph.outputs()) {
    facts[output.value] = {.feeds_gemm = narrow_outputs, .leads_to_gemm = narrow_outputs, .read_wide = !narrow_outputs};
    // A cache may be held in the type in which it is read.
    if (is_cache_write(graph.producer(trace(graph, output.value).root))) facts[output.value].read_wide = false;
  }
  for (const NamedValue& input : graph.inputs())
    facts[input.value].out_of_range = targets.is_out_of_range({input.name});
  const PerValue<Fragility> fragility = find_fragility(graph);
  for (Value value{0}; value.index() < graph.value_count(); ++value.id) facts[value].fragility = fragility[value];
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
    note_readers(graph, *node, targets, facts);
  for (const Node& node : graph.nodes()) note_inputs(graph, node, targets, facts);
  return facts;
}

bool is_quantized(const Graph& graph, Value value) {
  const DType type = graph.type(value).dtype;
  const Node* node = graph.producer(trace(graph, value).root);
  if (node != nullptr && type == DType::i32 && node->op.is<ops::Map>() && !node->inputs.empty()) {
    node = graph.producer(trace(graph, node->inputs[0]).root);  // Past the correction for a zero point.
  }
  return node != nullptr && (is_gemm(node->op) || node->op.is<ops::Attention>()) &&
         is_byte(graph.type(node->inputs[0]).dtype);
}

size_t moved_inputs(const Node& node) {
  if (is_cache_write(&node)) return 2;
  if (node.op.is<ops::Concat>() || node.op.is<ops::Pad>() || node.op.is<ops::Assign>()) return node.inputs.size();
  return ops::is_view(node.op) || node.op.is<ops::Gather>() || node.op.is<ops::Pool>() ? 1 : 0;
}

size_t multiplied_inputs(const Op& op) {
  if (op.is<ops::QuantizedMatMul>()) return 1;
  // A hidden state that can grow might overflow between two steps, where nothing would see it.
  if (const auto* recurrent = op.as<ops::Recurrent>()) return recurrent->is_bounded ? 3 : 0;
  return is_gemm(op) ? 2 : op.is<ops::Attention>() ? 3 : 0;
}

double largest_magnitude(std::span<const float> values) {
  // As integers, magnitudes keep their order and the loop needs no branch.
  constexpr int32_t kInfinity = 0x7f800000;
  int32_t most = 0;
  for (const float value : values) {
    const int32_t magnitude = std::bit_cast<int32_t>(value) & 0x7fffffff;
    most = std::max(most, magnitude < kInfinity ? magnitude : 0);
  }
  return std::bit_cast<float>(most);
}

}  // namespace camshaft::core::passes
