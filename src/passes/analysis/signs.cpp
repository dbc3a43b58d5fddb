#include "passes/analysis/signs.h"

#include <algorithm>
#include <cmath>

#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::passes {
namespace {

constexpr int64_t kMostInspected = 4096;

bool is_even(const Instruction& x) { return x.opcode == Opcode::constant && std::fmod(x.real, 2) == 0; }

bool is_never_negative(const Node& map, const PerValue<bool>& values) {
  std::vector<bool> registers;
  const Expr& expr = map.op.as<ops::Map>()->expr;
  for (const Instruction& instruction : expr.code()) {
    const auto argument = [&](size_t i) -> bool { return registers[instruction.args[i]]; };
    const auto result = [&] {
      using enum Opcode;
      // Signed integers wrap.
      if (!is_float(instruction.type)) return instruction.type == DType::boolean || is_unsigned(instruction.type);
      switch (instruction.opcode) {
        case load:
          return values[map.inputs[instruction.integer]];
        case constant:
          return instruction.real >= 0;
        case relu:
        case abs:
        case exp:
        case sqrt:
        case sigmoid:
        case softplus:
          return true;
        case cast:
        case tanh:
        case erf:
        case silu:
        case gelu:
        case gelu_tanh:
        case floor:
        case ceil:
        case round:
          return argument(0);
        case max:
          return argument(0) || argument(1);
        case min:
        case add:
        case div:
          return argument(0) && argument(1);
        case mul:
          return instruction.args[0] == instruction.args[1] || (argument(0) && argument(1));
        case pow:
          return argument(0) || is_even(expr[instruction.args[1]]);
        case select:
          return argument(1) && argument(2);
        default:
          return false;
      }
    };
    registers.push_back(result());
  }
  return registers.back();
}

bool is_never_negative(const Graph& graph, const Node& node, const PerValue<bool>& values) {
  if (node.op.is<ops::Map>()) return is_never_negative(node, values);
  if (const auto* softmax = node.op.as<ops::Softmax>()) return !softmax->log;
  if (const Tensor* constant = graph.constant(node.outputs[0])) {
    if (constant->dtype() != DType::f32 || constant->size() > kMostInspected) return false;
    const std::span<const float> elements = constant->as<const float>();
    return std::all_of(elements.begin(), elements.end(), [](float x) { return x >= 0; });
  }
  if (node.op.is<ops::Reduce>()) return values[node.inputs[0]];
  const std::span parts(node.inputs.data(), moved_inputs(node));
  return !parts.empty() && std::all_of(parts.begin(), parts.end(), [&](Value part) { return values[part]; });
}

}  // namespace

PerValue<bool> never_negative(const Graph& graph) {
  PerValue<bool> values(graph);
  for (const Node& node : graph.nodes()) {
    if (node.outputs.size() == 1) values[node.outputs[0]] = is_never_negative(graph, node, values);
  }
  return values;
}

}  // namespace camshaft::core::passes
