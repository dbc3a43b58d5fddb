#include <algorithm>

#include "base/error.h"
#include "base/weight_store.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// A result may have this many elements however small its inputs are: enough for a causal mask of 1024 tokens.
constexpr int64_t kMostGrowth = int64_t{1} << 20;
/// One pass may add this many elements to the model. Its intermediate results may have that many, and
/// `kMostMadePerWeight` more for each of the model's own.
constexpr int64_t kMostAdded = int64_t{1} << 24, kMostMadePerWeight = 8;

/// What is left of those two budgets, in elements.
struct Room {
  int64_t to_add = kMostAdded, to_make = kMostAdded;
};

/// The elements of the constants that a node reads through views, if it reads nothing else.
std::optional<int64_t> constant_elements(const Graph& graph, const Values& inputs) {
  int64_t total = 0;
  for (Value input : inputs) {
    const Strided strided = trace(graph, input);
    const Tensor* constant = graph.constant(strided.root);
    if (constant == nullptr || !is_static(strided.view.shape)) return std::nullopt;
    total += constant->size();
  }
  return total;
}

std::optional<Tensor> compute(const GraphBuilder& b, Value value) {
  if (is_weight(b.graph(), value)) return weight_of(b.graph(), value);
  try {
    return b.evaluate(value);
  } catch (const Error&) {
    return std::nullopt;  // A bad index is an error only if the node runs, and then the message names it.
  }
}

Values fold(Rewriter& r, const Node& node, Room& room) {
  if (node.op.is<Constant>() || node.op.def().impure) return {};
  GraphBuilder& b = r.builder;
  const std::optional<int64_t> elements = constant_elements(b.graph(), r[node.inputs]);
  if (!elements) return {};
  Values results = b.add(node.op, r[node.inputs]);
  int64_t freed = 0;
  for (const Value input : node.inputs) {
    if (r.uses.sole_reader(input) != nullptr) freed += constant_elements(b.graph(), {r[input]}).value_or(0);
  }
  for (Value& result : results) {
    // Kernels read weights through strides, so a view is free and its constant can be shared.
    if (b.graph().constant(trace(b.graph(), result).root) != nullptr || !b.is_known(result)) continue;
    const Dim count = element_count(b.shape(result));
    if (!count.is_static() || count.value() > std::max(*elements, kMostGrowth)) continue;
    const int64_t added = std::max<int64_t>(count.value() - freed, 0);
    if (added > room.to_add || count.value() > room.to_make) continue;
    room = {room.to_add - added, room.to_make - count.value()};
    if (const std::optional<Tensor> tensor = compute(b, result)) result = b.constant(stored(*tensor));
  }
  return results;
}

/// Whether only linear layers and lookups read the value, as their weights.
bool is_matrix_or_table(const Uses& uses, Value value) {
  return !uses.is_output(value) && std::ranges::all_of(uses.readers(value), [&](const Node* reader) {
    if (ops::is_view(reader->op)) return is_matrix_or_table(uses, reader->outputs[0]);
    return reader->op.is<ops::MatMul>() ? reader->inputs[0] != value : reader->op.is<ops::Gather>();
  });
}

bool widens_large_weights(const Rewriter& r, const Node& node) {
  constexpr int64_t kLeastElements = 1 << 16;
  if (!node.op.is<ops::Map>() || !is_widening(r.source, node.outputs[0])) return false;
  const Value result = node.outputs[0];
  return is_weight(r.source, result) && element_count(r.source.type(result).shape).value() >= kLeastElements &&
         is_matrix_or_table(r.uses, result);
}

Graph fold_all(const Graph& graph, bool widens_weights) {
  Room room;
  for (const Node& node : graph.nodes()) {
    if (const auto* constant = node.op.as<Constant>()) room.to_make += kMostMadePerWeight * constant->tensor.size();
  }
  return rewrite(graph, [&](Rewriter& r, const Node& node) {
    return !widens_weights && widens_large_weights(r, node) ? Values{} : fold(r, node, room);
  });
}

}  // namespace

Graph fold_constants(const Graph& graph) { return fold_all(graph, true); }
Graph fold_constants_keeping_halves(const Graph& graph) { return fold_all(graph, false); }

}  // namespace camshaft::core::passes
