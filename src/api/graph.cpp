#include <algorithm>
#include <atomic>

#include "api/describe.h"
#include "api/graph_state.h"
#include "base/error.h"
#include "import/onnx/operators.h"

namespace camshaft {
namespace {

using core::fail;

void require_new(const std::vector<core::NamedValue>& ports, const std::string& name, std::string_view role) {
  if (name.empty()) fail("an {} needs a name", role);
  if (std::any_of(ports.begin(), ports.end(), [&](const core::NamedValue& port) { return port.name == name; })) {
    fail("the graph already has an {} \"{}\"", role, name);
  }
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
  return state_->wrap(state_->builder.constant(Tensor::copy_of(tensor)));
}

void Graph::output(const std::string& name, Value value) {
  require_new(state_->builder.graph().outputs(), name, "output");
  state_->builder.output(name, state_->unwrap(value));
}

std::vector<Value> Graph::op(const std::string& type, const std::vector<std::optional<Value>>& inputs,
                             const Attributes& attributes, size_t outputs, const std::string& name) {
  const std::string node = name.empty() ? fmt::format("{}_{}", type, state_->operators++) : name;
  state_->builder.set_origin({node});
  try {
    core::Values operands;
    for (const std::optional<Value>& input : inputs) operands.push_back(input ? state_->unwrap(*input) : core::Value{});
    std::vector<Value> results;
    for (const core::Value result : core::onnx::add_operator(state_->builder, type, operands, attributes, outputs)) {
      results.push_back(state_->wrap(result));
    }
    return results;
  } catch (const Error& error) {
    fail("{} \"{}\": {}", type, node, error.what());
  }
}

TensorInfo Graph::info(Value value) const { return core::describe("", state_->builder.type(state_->unwrap(value))); }

}  // namespace camshaft
