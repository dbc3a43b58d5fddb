#include "passes/state/pairs.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::passes {
namespace {

bool is_cast(const Node& node) {
  const auto* map = node.op.as<ops::Map>();
  const auto only_casts = [](const Instruction& i) { return i.opcode == Opcode::load || i.opcode == Opcode::cast; };
  return map != nullptr && node.inputs.size() == 1 && std::ranges::all_of(map->expr.code(), only_casts);
}

bool moves_first_input(const Node& node) {
  const Op& op = node.op;
  const auto* scatter = op.as<ops::Scatter>();
  if (scatter != nullptr) return scatter->combine == ops::Scatter::Combine::replace;
  return ops::is_view(op) || op.is<ops::Concat>() || op.is<ops::Pad>() || op.is<ops::Assign>() || is_cast(node);
}

template <class T>
bool passes_through(const std::vector<const Node*>& path) {
  return std::ranges::any_of(path, [](const Node* node) { return node->op.is<T>(); });
}

/// The symbols in the input's shape to which the path appends.
Shape lengthened_sizes(const Type& input, const Type& output, const std::vector<const Node*>& path) {
  Shape sizes;
  if (!passes_through<ops::Concat>(path) && !passes_through<ops::Pad>(path)) return sizes;
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    const Dim& size = input.shape[axis];
    if (size != output.shape[axis] && mentions(output.shape[axis], size)) sizes.push_back(size);
  }
  return sizes;
}

bool is_cache(const Type& input, const Type& output, const std::vector<const Node*>& path) {
  if (input.dtype != output.dtype || input.rank() != output.rank()) return false;
  return passes_through<ops::Scatter>(path) || !lengthened_sizes(input, output, path).empty();
}

size_t position_of(const std::vector<NamedValue>& ports, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(ports, name, &NamedValue::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const NamedValue& port : ports) names.push_back(fmt::format("\"{}\"", port.name));
  fail("state names the {0} \"{1}\", but the model's {0}s are: {2}", role, name, join(names));
}

/// All positions below `size`, with those in `last` at the end.
std::vector<size_t> order_with_last(size_t size, const std::vector<size_t>& last) {
  std::vector<size_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t position) { return std::ranges::count(last, position) > 0; });
  order.insert(order.end(), last.begin(), last.end());
  return order;
}

Dim replaced(const Dim& size, const Dim& symbol, const Dim& by) {
  return size.substitute([&](const Symbol& each) { return each.id == symbol.symbol()->id ? by : Dim(each); });
}

/// Whether taking `symbol` to be `size` settles some guard, and breaks none.
bool settles_guards(const Graph& graph, const Dim& symbol, const Dim& size) {
  bool settles = false;
  for (const Guard& guard : graph.guards()) {
    if (!mentions(guard.condition, symbol)) continue;
    const Dim condition = replaced(guard.condition, symbol, size);
    if (condition == 0) return false;
    const bool relates = size.is_static() ? guard.condition == is_equal(symbol, size) : mentions(guard.condition, size);
    settles = settles || (relates && condition == 1);
  }
  return settles;
}

/// The node that converts `value` to a 16-bit float, after any views, if nothing else reads it.
const Node* sole_narrowing(const Graph& graph, const Uses& uses, Value value) {
  while (uses.readers(value).size() == 1) {
    const Node* reader = uses.readers(value).front();
    value = reader->outputs.empty() ? Value{} : reader->outputs[0];
    if (is_cast(*reader)) return is_narrow_float(graph.type(value).dtype) ? reader : nullptr;
    if (!ops::is_view(reader->op) || uses.is_output(value)) break;
  }
  return nullptr;
}

Values copy_of_inputs(GraphBuilder& b, const Graph& graph) {
  Values inputs;
  for (const auto& [name, value] : graph.inputs()) inputs.push_back(b.input(name, graph.type(value)));
  return inputs;
}

Value all_or_nothing(GraphBuilder& b, Value indices, const Dim& size) {
  Ints axes(b.rank(indices));
  std::iota(axes.begin(), axes.end(), 0);
  const auto* map = b.graph().made_by<ops::Map>(trace(b.graph(), indices).root);
  const bool wraps_around = map != nullptr && map->expr.code().back().opcode == Opcode::mod;
  if (wraps_around || element_count(b.shape(indices)) == 1) return indices;
  const Value most = b.add1(ops::Reduce{ops::Reduce::Kind::max, axes}, {indices});
  const Value limit = ops::cast(b, ops::from_dims(b, {size}, true), b.dtype(indices));
  return ops::apply(b, Opcode::select, {ops::apply(b, Opcode::less, {most, limit}), indices, most});
}

}  // namespace

bool mentions(const Dim& size, const Dim& symbol) {
  bool found = false;
  if (!size.is_static() && symbol.symbol() != nullptr)
    size.for_each_symbol([&](const Symbol& each) { found = found || each.id == symbol.symbol()->id; });
  return found;
}

void copy_node(GraphBuilder& b, const Node& node, Values& moved) {
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(moved[input.index()]);
  b.set_origin(node.origin);
  const Values outputs = b.add(node.op, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) moved[node.outputs[i].index()] = outputs[i];
}

std::vector<const Node*> path_from_input(const Graph& graph, Value value) {
  std::vector<const Node*> path;
  for (const Node* node = graph.producer(value); node != nullptr; node = graph.producer(node->inputs[0])) {
    if (node->inputs.empty() || !moves_first_input(*node)) return {};
    path.insert(path.begin(), node);
  }
  return path;
}

StatePairs find_caches(const Graph& graph) {
  StatePairs pairs;
  for (const auto& [name, value] : graph.outputs()) {
    const std::vector<const Node*> path = path_from_input(graph, value);
    if (path.empty()) continue;
    const auto input = std::ranges::find(graph.inputs(), path.front()->inputs[0], &NamedValue::value);
    if (is_cache(graph.type(input->value), graph.type(value), path)) pairs.try_emplace(input->name, name);
  }
  return pairs;
}

Graph with_pairs_last(const Graph& graph, const StatePairs& pairs) {
  std::vector<size_t> fed;
  for (const auto& [input, output] : pairs) fed.push_back(position_of(graph.inputs(), input, "input"));
  std::ranges::sort(fed);
  std::vector<size_t> feeding;
  for (const size_t position : fed) {
    const NamedValue& input = graph.inputs()[position];
    feeding.push_back(position_of(graph.outputs(), pairs.at(input.name), "output"));
    const NamedValue& output = graph.outputs()[feeding.back()];
    const Type& expected = graph.type(input.value);
    const Type& given = graph.type(output.value);
    if (given.dtype != expected.dtype || given.rank() != expected.rank()) {
      fail("output \"{}\" is {}, so it cannot feed input \"{}\", which is {}", output.name, given.str(), input.name,
           expected.str());
    }
  }
  GraphBuilder b(graph.symbol_count());
  Values inputs(graph.inputs().size());
  for (const size_t i : order_with_last(inputs.size(), fed))
    inputs[i] = b.input(graph.inputs()[i].name, graph.type(graph.inputs()[i].value));
  const Values outputs = inline_graph(b, graph, inputs);
  for (const size_t i : order_with_last(outputs.size(), feeding)) b.output(graph.outputs()[i].name, outputs[i]);
  return b.finish();
}

Graph share_named_sizes(const Graph& graph) {
  std::map<std::string, Dim> by_name;
  std::map<int32_t, Dim> shared;
  for (const NamedValue& input : graph.inputs()) {
    for (const Dim& size : graph.type(input.value).shape) {
      if (const Symbol* symbol = size.symbol())
        shared[symbol->id] = by_name.try_emplace(symbol->name, size).first->second;
    }
  }
  return substitute(graph, [&](const Symbol& s) { return shared.contains(s.id) ? shared.at(s.id) : Dim(s); });
}

Graph link_state_sizes(const Graph& graph, size_t count) {
  const std::span<const NamedValue> inputs = graph.inputs();
  Shape candidates;
  for (const NamedValue& input : inputs.first(inputs.size() - count)) {
    const Shape& shape = graph.type(input.value).shape;
    candidates.insert(candidates.end(), shape.begin(), shape.end());
  }
  for (const Guard& guard : graph.guards())
    std::ranges::copy_if(guard.values, std::back_inserter(candidates), &Dim::is_static);
  std::stable_partition(candidates.begin(), candidates.end(), [](const Dim& size) { return !size.is_static(); });
  std::map<int32_t, Dim> links;
  for (size_t i = 0; i < count; ++i) {
    const Type& type = graph.type(inputs.last(count)[i].value);
    const Value output = std::span(graph.outputs()).last(count)[i].value;
    const Shape growing = lengthened_sizes(type, graph.type(output), path_from_input(graph, output));
    for (const Dim& size : type.shape) {
      const bool is_open = std::ranges::count(candidates, size) == 0 && std::ranges::count(growing, size) == 0;
      if (size.symbol() == nullptr || !is_open) continue;
      const auto found = std::ranges::find_if(candidates, [&](const Dim& c) { return settles_guards(graph, size, c); });
      if (found != candidates.end()) links.try_emplace(size.symbol()->id, *found);
    }
  }
  if (links.empty()) return graph;
  return substitute(graph, [&](const Symbol& each) { return links.contains(each.id) ? links.at(each.id) : Dim(each); });
}

Graph with_matching_shapes(const Graph& graph, size_t count) {
  GraphBuilder b(graph.symbol_count());
  const Values inputs = copy_of_inputs(b, graph);
  Values outputs = inline_graph(b, graph, inputs);
  for (size_t from_end = count; from_end > 0; --from_end) {
    const size_t input = inputs.size() - from_end;
    const size_t output = outputs.size() - from_end;
    const Shape expected = b.shape(inputs[input]);
    const Shape given = b.shape(outputs[output]);
    b.set_origin({graph.outputs()[output].name});
    for (size_t axis = 0; axis < given.size(); ++axis) {
      b.require(is_equal(given[axis], expected[axis]),
                fmt::format("it feeds an input in the next run, so its size on axis {} must be {{}}, not {{}}", axis),
                {expected[axis], given[axis]});
    }
    outputs[output] = ops::reshape(b, outputs[output], expected);
  }
  for (size_t i = 0; i < outputs.size(); ++i) b.output(graph.outputs()[i].name, outputs[i]);
  return b.finish();
}

Graph without_unread_input(const Graph& graph, std::string_view name) {
  const auto input = std::ranges::find(graph.inputs(), name, &NamedValue::name);
  if (input == graph.inputs().end() || !Uses(graph).readers(input->value).empty()) return graph;
  GraphBuilder b(graph.symbol_count());
  Values inputs;
  for (const NamedValue& each : graph.inputs())
    inputs.push_back(each.name == name ? Value{} : b.input(each.name, graph.type(each.value)));
  const Values outputs = inline_graph(b, graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) b.output(graph.outputs()[i].name, outputs[i]);
  return b.finish();
}

Graph make_writes_atomic(const Graph& graph, size_t count) {
  std::set<const Node*> writes;
  for (const NamedValue& output : std::span(graph.outputs()).last(count)) {
    for (const Node* node : path_from_input(graph, output.value)) {
      if (node->op.is<ops::Scatter>()) writes.insert(node);
    }
  }
  if (writes.empty()) return graph;
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    if (!writes.contains(&node)) return {};
    // ONNX and PyTorch both leave the result open where two updates replace one element.
    ops::Scatter scatter = *node.op.as<ops::Scatter>();
    scatter.unique_indices = true;
    Values inputs = r[node.inputs];
    const Shape shape = r.builder.shape(inputs[0]);
    auto index = inputs.begin() + 2;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (scatter.from[axis] != ops::kIndexed) continue;
      *index = all_or_nothing(r.builder, *index, shape[axis]);
      ++index;
    }
    return r.builder.add(scatter, inputs);
  });
}

Graph narrow_state(const Graph& graph, size_t count) {
  const Uses uses(graph);
  const size_t first_input = graph.inputs().size() - count;
  const size_t first_output = graph.outputs().size() - count;
  std::map<size_t, DType> narrow;  // By pair.
  std::set<const Node*> dropped;
  Values results;
  for (const NamedValue& output : graph.outputs()) results.push_back(output.value);
  for (size_t i = 0; i < count; ++i) {
    const Value input = graph.inputs()[first_input + i].value;
    const Node* narrowing = sole_narrowing(graph, uses, input);
    if (narrowing == nullptr || graph.type(input).dtype != DType::f32) continue;
    const DType type = graph.type(narrowing->outputs[0]).dtype;
    Value& result = results[first_output + i];
    const Node* widening = graph.producer(result);
    const bool is_widened = widening != nullptr && is_cast(*widening) && graph.type(widening->inputs[0]).dtype == type;
    const auto is_input = [&](const NamedValue& output) { return output.value == input; };
    if (std::ranges::count_if(graph.outputs(), is_input) != (result == input ? 1 : 0)) continue;
    if (result != input && !is_widened) continue;
    if (is_widened) result = widening->inputs[0];
    narrow[i] = type;
    dropped.insert(narrowing);
  }
  if (narrow.empty()) return graph;

  GraphBuilder b(graph.symbol_count());
  Values moved(graph.value_count());
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    Type type = graph.type(value);
    if (i >= first_input && narrow.contains(i - first_input)) type.dtype = narrow.at(i - first_input);
    moved[value.index()] = b.input(name, type);
  }
  for (const Guard& guard : graph.guards()) b.add_guard(guard);
  for (const Node& node : graph.nodes()) {
    if (dropped.contains(&node)) {
      moved[node.outputs[0].index()] = moved[node.inputs[0].index()];
    } else {
      copy_node(b, node, moved);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) b.output(graph.outputs()[i].name, moved[results[i].index()]);
  return b.finish();
}

}  // namespace camshaft::core::passes
