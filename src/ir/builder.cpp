#include "ir/builder.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/memory.h"
#include "ir/dim_real.h"
#include "ir/dim_terms.h"
#include "ir/encode.h"
#include "ir/fields.h"

namespace camshaft::core {
namespace {

// Larger constants are left to the folding pass, which weighs their size.
constexpr int64_t kMostFoldedElements = 1024;
constexpr int64_t kMostFoldedInputElements = 1 << 16;
constexpr int64_t kMostFormulaElements = 256;
/// A few bytes of model can describe a constant of any size, so evaluation makes none far larger than what it reads.
constexpr int64_t kMostEvaluatedGrowth = 1 << 24;

bool is_within(const Type& type, int64_t elements) {
  return is_static(type.shape) && product(eval(type.shape)) <= elements;
}

bool has_symbols(const Op& op) {
  bool found = false;
  FieldCallbacks visitor;
  visitor.shapes = [&](const Shape& shape) { found = found || !is_static(shape); };
  op.inspect(visitor);
  return found;
}

/// Equal for nodes that compute the same thing.
std::string identity(const Op& op, const Values& inputs) {
  ByteWriter key;
  Encoder(key, false, [&](const Tensor& tensor) {
    if (tensor.size() > kMostFoldedElements) return key.integer(reinterpret_cast<intptr_t>(tensor.data()));
    key.text(bytes_of(tensor));
  }).op(op);
  for (const Value input : inputs) key.integer(input.id);
  return key.bytes();
}

std::vector<Tensor> run_reference(const Op& op, std::span<const Tensor> inputs, const Types& types) {
  std::vector<Tensor> outputs;
  for (const Type& type : types) outputs.emplace_back(type.dtype, eval(type.shape));
  // An empty tensor's other axes may be too long to loop over.
  if (std::any_of(outputs.begin(), outputs.end(), [](const Tensor& output) { return output.size() > 0; })) {
    op.reference({inputs, outputs, {}});
  }
  return outputs;
}

void check_type(const Type& type) {
  if (type.rank() > kMaxRank) fail("{} has {} axes; the limit is {}", type.str(), type.rank(), kMaxRank);
  for (const Dim& size : type.shape) {
    if (size.upper() < 0) fail("the shape {} has a negative size", to_string(type.shape));
  }
  if (is_static(type.shape)) product(eval(type.shape));
}

}  // namespace

struct GraphBuilder::State {
  Graph graph;
  std::shared_ptr<size_t> symbol_count;
  Origin origin;
  std::vector<bool> known;  // By value.
  std::unordered_map<std::string, size_t> nodes_by_identity;
  std::unordered_set<std::string> guarded;
  /// The formulas of small float tensors. Their nodes stay, for any reader that is not itself a formula.
  std::map<Value, Shape> reals;

  Value new_value(Type type, int32_t node, bool is_known) {
    graph.values_.push_back({std::move(type), node});
    known.push_back(is_known);
    return {static_cast<int32_t>(graph.values_.size()) - 1};
  }

  std::vector<const Tensor*> small_constants(const Values& values) const {
    std::vector<const Tensor*> tensors;
    for (const Value value : values) {
      const Tensor* tensor = graph.constant(value);
      if (tensor != nullptr && tensor->size() <= kMostFoldedInputElements) tensors.push_back(tensor);
    }
    return tensors;
  }
};

GraphBuilder::GraphBuilder(size_t symbol_count) : state_(std::make_unique<State>()) {
  state_->symbol_count = std::make_shared<size_t>(symbol_count);
}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

GraphBuilder GraphBuilder::subgraph() const {
  GraphBuilder builder;
  builder.state_->symbol_count = state_->symbol_count;
  builder.state_->origin = state_->origin;
  return builder;
}

Dim GraphBuilder::symbol(std::string name, int64_t min, int64_t max) {
  const auto id = static_cast<int32_t>((*state_->symbol_count)++);
  return Dim(Symbol{id, name.empty() ? fmt::format("s{}", id) : std::move(name), min, max});
}

Value GraphBuilder::input(std::string name, Type type) {
  check_type(type);
  const Value value = state_->new_value(std::move(type), -1, false);
  state_->graph.inputs_.push_back({std::move(name), value});
  return value;
}

void GraphBuilder::output(std::string name, Value value) {
  if (value.index() >= graph().value_count()) fail("the output \"{}\" has no value", name);
  state_->graph.outputs_.push_back({std::move(name), value});
}

namespace {

std::optional<Shape> formulas_of(const GraphBuilder& builder, const std::map<Value, Shape>& reals, Value value) {
  if (!is_float(builder.dtype(value))) return builder.dims(value);
  if (const auto found = reals.find(value); found != reals.end()) return found->second;
  const Tensor* tensor = builder.graph().constant(value);
  if (tensor == nullptr || tensor->size() > kMostFormulaElements) return std::nullopt;
  Shape values;
  for (const double element : to_doubles(*tensor)) values.push_back(real_constant(element));
  return values;
}

/// The node's result as formulas, when its inputs are.
std::optional<FromDims> fold_formulas(const GraphBuilder& builder, const std::map<Value, Shape>& reals, const Op& op,
                                      const Values& inputs, const Types& types) {
  if (op.def().on_dims == nullptr || !is_within(types[0], kMostFormulaElements)) return {};
  std::vector<DimTensor> formulas;
  for (const Value input : inputs) {
    std::optional<Shape> values = formulas_of(builder, reals, input);
    if (!values) return {};
    formulas.push_back({builder.dtype(input), eval(builder.shape(input)), std::move(*values)});
  }
  const Ints shape = eval(types[0].shape);
  std::optional<Shape> values = op.on_dims(formulas, shape);
  // A long formula is left to a kernel, whose result is a fresh symbol. Later ops could otherwise push it over the
  // limit.
  const auto is_short = [](const Dim& value) { return DimAlgebra::atoms(value) <= 512; };
  if (!values || !std::all_of(values->begin(), values->end(), is_short)) return {};
  return FromDims{types[0].dtype, shape, std::move(*values)};
}

}  // namespace

Values GraphBuilder::add(const Op& op, const Values& inputs) {
  State& s = *state_;
  Types input_types;
  for (const Value input : inputs) {
    if (input.index() >= s.graph.value_count()) fail("an input of {} is missing", op.name());
    input_types.push_back(s.graph.type(input));
  }
  TypeContext context(input_types);
  Types types = op.infer(context);
  for (const Type& type : types) {
    check_type(type);
    for (const Dim& size : type.shape) {
      if (size.lower() < 0) context.require(is_at_most(0, size), "a size comes to {}, which is negative", {size});
    }
  }
  for (Guard& guard : context.guards()) add_guard(std::move(guard));

  const bool is_known = !op.def().impure && op.def().reference != nullptr &&
                        std::all_of(inputs.begin(), inputs.end(), [&](Value v) { return s.known[v.index()]; }) &&
                        !has_symbols(op);
  const auto is_small = [](const Type& type) { return is_within(type, kMostFoldedElements); };
  if (is_known && !op.is<Constant>() && std::all_of(types.begin(), types.end(), is_small)) {
    if (const auto constants = s.small_constants(inputs); constants.size() == inputs.size()) {
      std::vector<Tensor> tensors;
      for (const Tensor* tensor : constants) tensors.push_back(*tensor);
      Values folded;
      for (const Tensor& result : run_reference(op, tensors, types)) folded.push_back(constant(result));
      return folded;
    }
  }
  const std::optional<FromDims> formulas = fold_formulas(*this, s.reals, op, inputs, types);
  if (formulas && !is_float(formulas->dtype)) return add(*formulas, {});

  if (!op.def().impure) {
    const auto [found, is_new] = s.nodes_by_identity.try_emplace(identity(op, inputs), s.graph.nodes_.size());
    if (!is_new) return s.graph.nodes_[found->second].outputs;
  }
  Node node{op, inputs, {}, op.is<Constant>() ? Origin{} : s.origin};
  for (Type& type : types) {
    node.outputs.push_back(s.new_value(std::move(type), static_cast<int32_t>(s.graph.nodes_.size()), is_known));
  }
  if (formulas) s.reals[node.outputs[0]] = formulas->values;
  return s.graph.nodes_.emplace_back(std::move(node)).outputs;
}

void GraphBuilder::require(const Dim& condition, std::string rule, Shape values) {
  add_guard({condition, std::move(rule), std::move(values), {}});
}

void GraphBuilder::add_guard(Guard guard) {
  if (guard.condition.lower() > 0) return;
  if (guard.condition == 0) fail("{}{}", guard.node.empty() ? "" : "node \"" + guard.node + "\": ", guard.explain());
  ByteWriter key;
  guard.condition.write(key, false);
  if (!state_->guarded.insert(key.bytes()).second) return;
  if (guard.node.empty() && !state_->origin.empty()) guard.node = state_->origin.front();
  state_->graph.guards_.push_back(std::move(guard));
}

void GraphBuilder::set_origin(Origin origin) { state_->origin = std::move(origin); }
const Origin& GraphBuilder::origin() const { return state_->origin; }
const Graph& GraphBuilder::graph() const { return state_->graph; }
bool GraphBuilder::is_known(Value value) const { return state_->known[value.index()]; }

std::optional<Shape> GraphBuilder::dims(Value value) const {
  if (const auto* formulas = graph().made_by<FromDims>(value)) return formulas->values;
  const Tensor* tensor = graph().constant(value);
  if (tensor == nullptr || is_float(tensor->dtype()) || tensor->size() > kMostFormulaElements) return std::nullopt;
  const Ints values = to_ints(*tensor);
  const bool wraps =
      tensor->dtype() == DType::u64 && std::any_of(values.begin(), values.end(), [](int64_t x) { return x < 0; });
  return wraps ? std::nullopt : std::optional(shape_of(values));
}

std::optional<Tensor> GraphBuilder::evaluate(Value value) const {
  if (!is_known(value)) return std::nullopt;
  const Graph& g = graph();
  // Nodes lie in one array in running order, so sorting their addresses orders them.
  std::set<const Node*> needed;
  std::map<Value, int> readers = {{value, 1}};
  for (Values pending = {value}; !pending.empty();) {
    const Node* node = g.producer(pending.back());
    pending.pop_back();
    if (!needed.insert(node).second) continue;
    for (const Value input : node->inputs) {
      ++readers[input];
      pending.push_back(input);
    }
  }
  int64_t most = kMostEvaluatedGrowth;
  for (const Node* node : needed) {
    if (const auto* literal = node->op.as<Constant>()) most += literal->tensor.size();
  }
  for (const Node* node : needed) {
    const auto fits = [&](Value output) { return is_within(g.type(output), most); };
    if (!std::all_of(node->outputs.begin(), node->outputs.end(), fits)) return std::nullopt;
  }
  std::map<Value, Tensor> results;
  for (const Node* node : needed) {
    if (const auto* literal = node->op.as<Constant>()) {
      results[node->outputs[0]] = literal->tensor;
      continue;
    }
    std::vector<Tensor> inputs;
    for (const Value input : node->inputs) {
      inputs.push_back(results.at(input));
      if (--readers[input] == 0) results.erase(input);
    }
    Types types;
    for (const Value output : node->outputs) types.push_back(g.type(output));
    const std::vector<Tensor> outputs = run_reference(node->op, inputs, types);
    for (size_t i = 0; i < outputs.size(); ++i) results[node->outputs[i]] = outputs[i];
  }
  return results.at(value);
}

Graph GraphBuilder::finish() const {
  const Graph& full = graph();
  std::vector<bool> live(full.value_count());
  std::vector<bool> kept(full.nodes_.size());
  for (const NamedValue& output : full.outputs_) live[output.value.index()] = true;
  for (size_t i = full.nodes_.size(); i-- > 0;) {
    const Node& node = full.nodes_[i];
    // An impure node may be what gives a symbol its value.
    kept[i] = std::any_of(node.outputs.begin(), node.outputs.end(), [&](Value v) { return live[v.index()]; }) ||
              (node.op.def().impure && has_symbols(node.op));
    if (!kept[i]) continue;
    for (const Value input : node.inputs) live[input.index()] = true;
  }

  Graph result;
  result.guards_ = full.guards_;
  result.symbol_count_ = *state_->symbol_count;
  Values moved(full.value_count());
  const auto define = [&](Value old, int32_t node) {
    result.values_.push_back({full.type(old), node});
    moved[old.index()] = {static_cast<int32_t>(result.values_.size()) - 1};
    return moved[old.index()];
  };
  for (const auto& [name, value] : full.inputs_) result.inputs_.push_back({name, define(value, -1)});
  for (size_t i = 0; i < full.nodes_.size(); ++i) {
    if (!kept[i]) continue;
    Node node = full.nodes_[i];
    for (Value& input : node.inputs) input = moved[input.index()];
    for (Value& output : node.outputs) output = define(output, static_cast<int32_t>(result.nodes_.size()));
    result.nodes_.push_back(std::move(node));
  }
  for (const auto& [name, value] : full.outputs_) result.outputs_.push_back({name, moved[value.index()]});
  return result;
}

}  // namespace camshaft::core
