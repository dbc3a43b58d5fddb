#include "passes/analysis/affine_index.h"

#include <algorithm>
#include <limits>

#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"

namespace camshaft::core::passes {
namespace {

/// Larger numbers could overflow when they are multiplied, and cannot be indices anyway.
bool is_moderate(const Dim& x) { return x.lower() >= -kUnbounded && x.upper() <= kUnbounded; }

View uniform(const Shape& shape, const Dim& value) { return {shape, Shape(shape.size()), value}; }

std::optional<View> from_elements(const Tensor& tensor) {
  const Ints values = to_ints(tensor), dense = dense_strides(tensor.shape());
  if (values.empty() || !std::all_of(values.begin(), values.end(), [](int64_t x) { return is_moderate(x); })) return {};
  Ints steps, index(dense.size());
  for (size_t axis = 0; axis < dense.size(); ++axis)
    steps.push_back(tensor.shape()[axis] > 1 ? values[dense[axis]] - values[0] : 0);
  for (int64_t value : values) {
    for (size_t axis = 0; axis < index.size(); ++axis) value -= index[axis] * steps[axis];
    if (value != values[0]) return std::nullopt;
    core::advance(index, tensor.shape());
  }
  return View{shape_of(tensor.shape()), shape_of(steps), values[0]};
}

std::optional<View> combine(Opcode opcode, View x, View y) {
  const auto is_factor = [](const View& v) {
    return v.strides == Shape(v.rank()) &&
           (v.offset.symbol() != nullptr || (v.offset.is_static() && std::abs(v.offset.value()) < (1 << 20)));
  };
  if (opcode == Opcode::mul && !is_factor(y)) std::swap(x, y);
  if (opcode == Opcode::mul ? !is_factor(y) : opcode != Opcode::add && opcode != Opcode::sub) return std::nullopt;
  const auto apply = [&](const Dim& a, const Dim& b) {
    return opcode == Opcode::mul ? a * y.offset : opcode == Opcode::add ? a + b : a - b;
  };
  std::transform(x.strides.begin(), x.strides.end(), y.strides.begin(), x.strides.begin(), apply);
  x.offset = apply(x.offset, y.offset);
  if (!is_moderate(x.offset) || !std::all_of(x.strides.begin(), x.strides.end(), is_moderate)) return std::nullopt;
  return x;
}

std::optional<View> analyse(const Graph& graph, Value value, int& budget);

std::optional<View> from_map(const Graph& graph, const Node& map, int& budget) {
  const Shape& shape = graph.type(map.outputs[0]).shape;
  std::vector<View> registers;
  for (const Instruction& instruction : map.op.as<ops::Map>()->expr.code()) {
    std::optional<View> next;
    if (instruction.type != DType::i64) return std::nullopt;
    if (instruction.opcode == Opcode::load) {
      next = analyse(graph, map.inputs[instruction.integer], budget);
      if (next) next->shape = shape;
    } else if (instruction.opcode == Opcode::constant && is_moderate(instruction.integer)) {
      next = uniform(shape, instruction.integer);
    } else if (info(instruction.opcode).arity == 2) {
      next = combine(instruction.opcode, registers[instruction.args[0]], registers[instruction.args[1]]);
    }
    if (!next) return std::nullopt;
    registers.push_back(std::move(*next));
  }
  return registers.back();
}

std::optional<View> analyse(const Graph& graph, Value value, int& budget) {
  const Node* node = graph.producer(value);
  const Shape& shape = graph.type(value).shape;
  if (node == nullptr || --budget < 0 || is_empty(shape)) return std::nullopt;
  if (is_weight(graph, value)) return from_elements(weight_of(graph, value));
  if (node->op.is<ops::Iota>()) return View::dense(shape);
  if (node->op.is<ops::Map>()) return from_map(graph, *node, budget);
  if (const auto* formulas = node->op.as<FromDims>()) {
    return formulas->values.size() == 1 && is_moderate(formulas->values[0])
               ? std::optional(uniform(shape, formulas->values[0]))
               : std::nullopt;
  }
  const std::optional<View> input = ops::is_view(node->op) ? analyse(graph, node->inputs[0], budget) : std::nullopt;
  return input ? ops::apply_view(node->op, *input) : std::nullopt;
}

}  // namespace

std::optional<View> as_affine_index(const Graph& graph, Value value) {
  int budget = 24;
  return analyse(graph, value, budget);
}

std::pair<int64_t, int64_t> bounds_of(const View& affine_index) {
  int64_t least = affine_index.offset.lower(), most = affine_index.offset.upper();
  for (size_t axis = 0; axis < affine_index.rank(); ++axis) {
    const Dim& step = affine_index.strides[axis];
    if (step.lower() < 0) least = std::numeric_limits<int64_t>::min();
    if (step.upper() > 0) most = std::numeric_limits<int64_t>::max();
  }
  return {least, most};
}

}  // namespace camshaft::core::passes
