#include "passes/analysis/weights.h"

#include <algorithm>

#include "base/file.h"
#include "base/float_types.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::passes {
namespace {

bool is_weight(const Graph& graph, Value value, int& budget) {
  const Node* node = graph.producer(value);
  if (node == nullptr || !is_static(graph.type(value).shape)) return false;
  if (node->op.is<Constant>()) return true;
  if (--budget < 0 || node->op.is<ops::Broadcast>()) return false;
  if (const auto* slice = node->op.as<ops::Slice>()) {
    if (!is_static(slice->starts) || !is_static(slice->steps)) return false;
  } else if (node->op.is<ops::Map>()) {
    const auto is_full = [&](Value input) { return graph.type(input).shape == graph.type(value).shape; };
    if (std::none_of(node->inputs.begin(), node->inputs.end(), is_full)) return false;
  } else if (!node->op.is<ops::Concat>() && !is_rearrangement(node->op)) {
    return false;
  }
  return std::all_of(node->inputs.begin(), node->inputs.end(), [&](Value v) { return is_weight(graph, v, budget); });
}

std::byte* element(const Tensor& tensor, int64_t offset) {
  return static_cast<std::byte*>(tensor.data()) + offset * static_cast<int64_t>(size_of(tensor.dtype()));
}

/// The type in which `narrowest_weight_of` gives the weight.
DType narrowest_type(const Graph& graph, Value value) {
  const Node& node = *graph.producer(value);
  const DType declared = graph.type(value).dtype;
  if (is_widening(graph, value)) return graph.type(node.inputs[0]).dtype;
  if (node.op.is<Constant>() || node.op.is<ops::Map>()) return declared;
  const DType first = narrowest_type(graph, node.inputs[0]);
  const auto agrees = [&](Value part) { return narrowest_type(graph, part) == first; };
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), agrees) ? first : declared;
}

Tensor weight_in(const Graph& graph, Value value, DType dtype);

bool is_cast(const Expr& expr) {
  return expr.code().size() == 2 && expr[0].opcode == Opcode::load && expr[1].opcode == Opcode::cast;
}

Tensor view_of(const Graph& graph, const Node& node, DType dtype) {
  const Ints shape = eval(graph.type(node.outputs[0]).shape);
  const Strided strided = trace(graph, node.outputs[0]);
  if (strided.root == node.outputs[0]) return weight_in(graph, node.inputs[0], dtype).reshaped(shape);
  const Tensor source = weight_in(graph, strided.root, dtype);
  if (strided.view.is_dense() && product(shape) == source.size()) return source.reshaped(shape);
  Tensor result(source.dtype(), shape);
  if (result.size() == 0) return result;
  copy_strided(shape, size_of(source.dtype()), element(source, strided.view.offset.value()), eval(strided.view.strides),
               result.data(), dense_strides(shape));
  evict(source);
  return result;
}

Tensor concatenation(const Graph& graph, const Node& node, DType dtype) {
  Tensor result(dtype, eval(graph.type(node.outputs[0]).shape));
  const Ints strides = dense_strides(result.shape());
  const int64_t axis = node.op.as<ops::Concat>()->axis;
  int64_t start = 0;
  for (Value input : node.inputs) {
    const Tensor part = weight_in(graph, input, dtype);
    if (part.size() == 0) continue;
    copy_strided(part.shape(), size_of(dtype), part.data(), dense_strides(part.shape()),
                 element(result, start * strides[axis]), strides);
    start += part.shape()[axis];
    evict(part);
  }
  return result;
}

bool is_scaling(const Expr& expr) {
  Expr scaling;
  const Reg weights = scaling.load(0, DType::f32);
  return expr == scaling.finish(scaling.apply(Opcode::mul, weights, scaling.load(1, DType::f32)));
}

/// Multiplies by a vector that lies along the first axis or the last. False for any other shapes.
bool scale(const Tensor& weights, const Tensor& factors, const Tensor& result) {
  const int64_t count = factors.size();
  if (weights.size() != result.size() || result.size() == 0 || factors.shape().empty()) return false;
  const bool by_row = factors.shape().front() == count;
  if (!by_row && factors.shape().back() != count) return false;
  const int64_t columns = by_row ? result.size() / count : count;
  const float* factor = factors.as<const float>().data();
  for (int64_t row = 0; row < result.size() / columns; ++row) {
    const float* in = weights.as<const float>().data() + row * columns;
    float* out = result.as<float>().data() + row * columns;
    for (int64_t i = 0; i < columns; ++i) out[i] = in[i] * factor[by_row ? row : i];
  }
  return true;
}

Tensor mapped(const Graph& graph, const Node& node) {
  const Expr& expr = node.op.as<ops::Map>()->expr;
  std::vector<Tensor> operands;
  for (Value input : node.inputs) operands.push_back(weight_of(graph, input));
  Tensor result(expr.type(), eval(graph.type(node.outputs[0]).shape));
  if (operands.size() == 1 && is_cast(expr)) {
    convert(operands[0].dtype(), operands[0].data(), result.dtype(), result.data(), result.size());
  } else if (!is_scaling(expr) || !scale(operands[0], operands[1], result)) {
    evaluate(expr, operands, nullptr, result);
  }
  for (const Tensor& operand : operands) evict(operand);
  return result;
}

/// `dtype` is the weight's own type or its narrowest.
Tensor weight_in(const Graph& graph, Value value, DType dtype) {
  if (const Tensor* constant = graph.constant(value)) return *constant;
  const Node& node = *graph.producer(value);
  if (node.op.is<ops::Map>())
    return dtype == graph.type(value).dtype ? mapped(graph, node) : weight_of(graph, node.inputs[0]);
  return node.op.is<ops::Concat>() ? concatenation(graph, node, dtype) : view_of(graph, node, dtype);
}

}  // namespace

bool is_weight(const Graph& graph, Value value) {
  int budget = 64;  // Nodes other than constants.
  return is_weight(graph, value, budget);
}

Tensor weight_of(const Graph& graph, Value value) { return weight_in(graph, value, graph.type(value).dtype); }

Tensor narrowest_weight_of(const Graph& graph, Value value) {
  return weight_in(graph, value, narrowest_type(graph, value));
}

bool is_widening(const Graph& graph, Value value) {
  const auto* map = graph.made_by<ops::Map>(value);
  if (map == nullptr || graph.producer(value)->inputs.size() != 1 || !is_cast(map->expr)) return false;
  const DType from = map->expr[0].type;
  return map->expr.type() == DType::f32 && is_16_bit_float(from);
}

Value copy_weight(GraphBuilder& b, const Graph& graph, Value value) {
  const Node& node = *graph.producer(value);
  Values inputs;
  for (Value input : node.inputs) inputs.push_back(copy_weight(b, graph, input));
  return b.add1(node.op, inputs);
}

}  // namespace camshaft::core::passes
