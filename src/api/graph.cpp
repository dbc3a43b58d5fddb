#include <algorithm>
#include <atomic>

#include "api/describe.h"
#include "api/graph_selection.h"
#include "api/graph_state.h"
#include "base/error.h"
#include "base/weight_store.h"
#include "import/onnx/operators.h"
#include "ops/make.h"

namespace camshaft {
namespace {

using core::fail;

void require_new(const std::vector<core::NamedValue>& ports, const std::string& name, std::string_view role) {
  if (name.empty()) fail("an {} needs a name", role);
  if (std::any_of(ports.begin(), ports.end(), [&](const core::NamedValue& port) { return port.name == name; })) {
    fail("the graph already has an {} \"{}\"", role, name);
  }
}

/// Calls `add`, whose ops and errors get the node's name.
template <class Add>
auto add_node(Graph::State& state, const std::string& type, const std::string& name, const Add& add) {
  const std::string node = name.empty() ? fmt::format("{}_{}", type, state.operators++) : name;
  state.builder.set_origin({node});
  try {
    return add();
  } catch (const Error& error) {
    fail("{} \"{}\": {}", type, node, error.what());
  }
}

core::Selection selection(Graph::State& state, Value x, const std::vector<Index>& index) {
  return {state.builder, state.unwrap(x), index, [&state](Value value) { return state.unwrap(value); }};
}

}  // namespace

core::Value Graph::State::unwrap(Value value) const {
  const core::Value inner{value.id};
  if (value.graph != serial || inner.index() >= builder.graph().value_count())
    fail("this tensor belongs to another graph");
  return inner;
}

Graph::Graph() : state_(std::make_unique<State>()) {
  static std::atomic<uint64_t> graphs = 0;
  state_->serial = ++graphs;
}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Value Graph::input(const std::string& name, DType dtype, const std::vector<Dimension>& shape) {
  core::GraphBuilder& builder = state_->builder;
  require_new(builder.graph().inputs(), name, "input");
  core::Type type{dtype, {}};
  for (const Dimension& size : shape) {
    if (const auto* fixed = std::get_if<int64_t>(&size)) {
      if (*fixed < 0) fail("input \"{}\" has the size {}; give a dynamic size a name, such as \"batch\"", name, *fixed);
      type.shape.emplace_back(*fixed);
      continue;
    }
    const auto [entry, is_new] = state_->named_sizes.try_emplace(std::get<std::string>(size));
    if (is_new || entry->first.empty()) entry->second = builder.symbol(entry->first);
    type.shape.push_back(entry->second);
  }
  return state_->wrap(builder.input(name, std::move(type)));
}

Value Graph::constant(const TensorView& tensor) {
  return state_->wrap(state_->builder.constant(core::stored(Tensor::copy_of(tensor))));
}

Value Graph::scalar(DType dtype, double value) {
  return state_->wrap(core::ops::scalar(state_->builder, dtype, value));
}

void Graph::output(const std::string& name, Value value) {
  require_new(state_->builder.graph().outputs(), name, "output");
  state_->builder.output(name, state_->unwrap(value));
}

std::vector<Value> Graph::op(const std::string& type, const std::vector<std::optional<Value>>& inputs,
                             const Attributes& attributes, size_t outputs, const std::string& name) {
  return add_node(*state_, type, name, [&] {
    core::Values operands;
    for (const std::optional<Value>& input : inputs) operands.push_back(input ? state_->unwrap(*input) : core::Value{});
    std::vector<Value> results;
    for (const core::Value result : core::onnx::add_operator(state_->builder, type, operands, attributes, outputs)) {
      results.push_back(state_->wrap(result));
    }
    return results;
  });
}

Value Graph::cast(Value x, DType to) {
  return add_node(*state_, "Cast", "",
                  [&] { return state_->wrap(core::ops::cast(state_->builder, state_->unwrap(x), to)); });
}

Value Graph::index(Value x, const std::vector<Index>& index) {
  return add_node(*state_, "Index", "", [&] { return state_->wrap(selection(*state_, x, index).read()); });
}

Value Graph::assign(Value x, const std::vector<Index>& index, Value value) {
  return add_node(*state_, "Assign", "",
                  [&] { return state_->wrap(selection(*state_, x, index).write(state_->unwrap(value))); });
}

Value Graph::assign(Value x, const std::vector<Index>& index, double value) {
  return assign(x, index, scalar(info(x).dtype, value));
}

Value Graph::update(Value x, const std::vector<Index>& index, const std::string& type, Value value) {
  return add_node(*state_, type, "", [&] {
    core::Selection part = selection(*state_, x, index);
    const core::Values operands = {part.read(), state_->unwrap(value)};
    return state_->wrap(part.write(core::onnx::add_operator(state_->builder, type, operands, {}, 1)[0]));
  });
}

TensorInfo Graph::info(Value value) const { return core::describe("", state_->builder.type(state_->unwrap(value))); }

}  // namespace camshaft
