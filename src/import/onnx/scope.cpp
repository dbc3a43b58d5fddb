#include "import/onnx/scope.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "import/onnx/converters/tables.h"
#include "import/onnx/outline.h"
#include "ops/dynamic.h"

namespace camshaft::core::onnx {
namespace {

constexpr size_t kMaxNodes = 500'000;
constexpr size_t kNodesPerTick = 256;
/// The largest input that a plan is specialised on.
constexpr int64_t kMaxSpecialisedElements = 1024;

/// Ends the whole import, where other errors end one node.
class Abandoned : public Error {
  using Error::Error;
};

std::string qualified(std::string_view domain, std::string_view type) {
  return domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type);
}

std::string name_of(const NodeProto& node) {
  return std::string(!node.name.empty() || node.outputs.empty() ? node.name : node.outputs[0]);
}

std::string label_of(const NodeProto& node) {
  return fmt::format("{} \"{}\"", qualified(node.domain, node.type), name_of(node));
}

Converter converter_for(const NodeProto& node) {
  const Converter own = find_converter(qualified(node.domain, node.type));
  return own != nullptr ? own : find_stock_plugin(node.type);
}

/// An op that only moves packed integers about leaves them packed.
void inherit_packing(const NodeProto& node, const Items& inputs, Items& outputs) {
  if (inputs.empty() || inputs[0].packed_bits == 0 || node.type.starts_with("Cast")) return;
  for (Item& output : outputs) {
    if (output.kind == Item::Kind::tensor && output.arrays[0].dtype() == inputs[0].arrays[0].dtype()) {
      output.packed_bits = inputs[0].packed_bits;
    }
  }
}

/// In the branch that reads it, an input has the sizes of the other inputs that use the same names.
Array with_shared_sizes(const Array& x, const Import& import) {
  Shape shape = x.shape();
  for (Dim& size : shape) {
    for (const auto& [own, shared] : import.sizes_in_branches) {
      if (size != own) continue;
      x.builder().require(is_equal(own, shared),
                          "inputs that a branch reads must agree in a size of one name, but have {} and {}",
                          {own, shared});
      size = shared;
    }
  }
  return shape == x.shape() ? x : x.reshape(shape);
}

/// Of lines that differ only in their quoted names, the first stands for the rest.
std::string one_for_each_cause(const std::vector<std::string>& lines) {
  const auto cause_of = [](const std::string& line) {
    std::string cause;
    bool is_quoted = false;
    for (const char c : line) {
      if (c == '"') is_quoted = !is_quoted;
      if (!is_quoted) cause += c;
    }
    return cause;
  };
  std::map<std::string, size_t> counts;
  for (const std::string& line : lines) ++counts[cause_of(line)];
  std::vector<std::string> shown;
  for (const std::string& line : lines) {
    const size_t count = std::exchange(counts[cause_of(line)], 0);
    if (count > 0) shown.push_back(count == 1 ? line : fmt::format("{} (and {} more like it)", line, count - 1));
  }
  return join(shown, "\n  ");
}

}  // namespace

void add_names_read(const NodeProto& node, std::unordered_set<std::string_view>& names) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const NodeProto& inner : attribute.graph->nodes) add_names_read(inner, names);
    for (const ValueProto& output : attribute.graph->outputs) names.insert(output.name);
  }
}

std::vector<const NodeProto*> needed_nodes(const GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) {
      if (!output.empty() && !producers.emplace(output, i).second) {
        throw NodeErrors({fmt::format("{}: its output \"{}\" is defined twice", label_of(graph.nodes[i]), output)});
      }
    }
  }
  std::vector<std::vector<size_t>> sources(graph.nodes.size());
  std::vector<bool> needed(graph.nodes.size());
  std::vector<size_t> pending;
  for (const ValueProto& output : graph.outputs) {
    if (producers.contains(output.name)) pending.push_back(producers[output.name]);
  }
  while (!pending.empty()) {
    const size_t i = pending.back();
    pending.pop_back();
    if (needed[i]) continue;
    needed[i] = true;
    std::unordered_set<std::string_view> names;
    add_names_read(graph.nodes[i], names);
    for (const std::string_view name : names) {
      if (producers.contains(name)) sources[i].push_back(producers[name]);
    }
    std::sort(sources[i].rbegin(), sources[i].rend());
    pending.insert(pending.end(), sources[i].begin(), sources[i].end());
  }

  std::vector<const NodeProto*> order;
  for (size_t first = 0; first < graph.nodes.size(); ++first) {
    if (needed[first]) pending = {first};
    needed[first] = false;
    while (!pending.empty()) {
      std::vector<size_t>& waiting = sources[pending.back()];
      if (waiting.empty()) {
        order.push_back(&graph.nodes[pending.back()]);
        pending.pop_back();
        continue;
      }
      if (needed[waiting.back()]) pending.push_back(waiting.back());
      needed[waiting.back()] = false;
      waiting.pop_back();
    }
  }
  return order;
}

Import::Import(const ModelProto& model, const Blob& bytes, const ImportOptions& options)
    : model(model), options(options), weights(bytes, options.folder, options.external_data) {
  if (model.graph.nodes.size() > kMaxNodes) {
    fail("it has {} nodes, and the most is {}", model.graph.nodes.size(), kMaxNodes);
  }
  for (const FunctionProto& function : model.functions) {
    functions[{qualified(function.domain, function.name), function.overload}] = &function;
  }
}

NodeErrors::NodeErrors(std::vector<std::string> lines)
    : Error(lines.size() == 1
                ? lines[0]
                : fmt::format("{} nodes cannot be imported:\n  {}", lines.size(), one_for_each_cause(lines))),
      lines_(std::move(lines)) {}

Scope::Scope(Import& import, GraphBuilder& builder)
    : import_(import), builder_(builder), opsets_(&import.model.opsets) {}

int64_t Scope::opset() const {
  if (opsets_->contains("")) return opsets_->at("");
  return parent_ != nullptr ? parent_->opset() : kNewestOpset;
}

Item Scope::read(const TensorProto& tensor) {
  const Array array = constant(builder_, import_.weights.read(tensor));
  return {array, element_type(tensor.element_type).packed_bits};
}

Scope Scope::child(Body* body) {
  if (depth_ >= kMaxNesting) throw Abandoned(fmt::format("graphs and functions nest more than {} deep", kMaxNesting));
  Scope scope(import_, body != nullptr ? body->b : builder_);
  scope.opsets_ = opsets_;
  scope.parent_ = this;
  scope.body_ = body;
  scope.arguments_ = arguments_;
  scope.depth_ = depth_ + 1;
  scope.prefix_ = current_node_ + '/';
  return scope;
}

Item Scope::find(std::string_view name) {
  if (name.empty()) return Item();
  if (const auto known = items_.find(name); known != items_.end()) return known->second;
  if (const auto tensor = initializers_.find(name); tensor != initializers_.end()) {
    items_[name] = read(*tensor->second);
    return items_[name];
  }
  if (parent_ == nullptr || !sees_parent_) fail("nothing defines \"{}\"", name);
  Item item = parent_->find(name);
  if (body_ != nullptr) {
    for (Array& array : item.arrays) array = with_shared_sizes(body_->capture(array), import_);
  }
  items_[name] = item;
  return items_[name];
}

Items Scope::run(const GraphProto& graph, const Items& inputs) {
  if (inputs.size() > graph.inputs.size()) fail("a graph of {} inputs is given {}", graph.inputs.size(), inputs.size());
  for (const TensorProto& tensor : graph.initializers) initializers_[tensor.name] = &tensor;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Item item = i < inputs.size() ? inputs[i] : Item();
    if (item.kind != Item::Kind::nothing || !initializers_.contains(graph.inputs[i].name))
      items_[graph.inputs[i].name] = item;
  }
  Problems problems;
  for (const NodeProto* node : needed_nodes(graph)) visit(*node, problems);
  if (!problems.errors.empty()) throw NodeErrors(std::move(problems.errors));
  if (problems.needs_values) throw NeedsValues({problems.needed_inputs.begin(), problems.needed_inputs.end()});

  Items outputs;
  for (const ValueProto& output : graph.outputs) outputs.push_back(find(output.name));
  return outputs;
}

Items Scope::run_nested(const GraphProto& graph, const Items& inputs, Body* body) {
  if (inputs.size() != graph.inputs.size())
    fail("its graph takes {} inputs, but must take {}", graph.inputs.size(), inputs.size());
  const Origin origin = builder_.origin();
  if (body != nullptr) body->b.set_origin(origin);
  count_node();
  Items outputs = child(body).run(graph, inputs);
  builder_.set_origin(origin);
  return outputs;
}

void Scope::count_node() {
  if (++import_.nodes_visited > kMaxNodes) {
    throw Abandoned(fmt::format("its functions and loops expand to more than {} nodes", kMaxNodes));
  }
  if (import_.options.tick && import_.nodes_visited % kNodesPerTick == 1) {
    import_.options.tick(import_.top_level_nodes_done, import_.model.graph.nodes.size());
  }
}

void Scope::visit(const NodeProto& node, Problems& problems) {
  count_node();
  if (parent_ == nullptr) ++import_.top_level_nodes_done;
  current_node_ = prefix_ + name_of(node);
  builder_.set_origin({current_node_});
  Items outputs;
  try {
    // A node that reads from one that failed cannot be typed, but its operators can still be looked up.
    std::unordered_set<std::string_view> names;
    if (!failed_.empty()) add_names_read(node, names);
    if (std::any_of(names.begin(), names.end(), [&](std::string_view name) { return failed_.contains(name); })) {
      std::set<const FunctionProto*> seen;
      list_unknown_operators(node, problems.errors, seen, 0);
    } else {
      Items inputs;
      for (const std::string_view name : node.inputs) inputs.push_back(find(name));
      outputs = convert(node, inputs);
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Abandoned&) {
    throw;
  } catch (const NeedsValues& needs) {
    problems.needs_values = true;
    problems.needed_inputs.insert(needs.inputs().begin(), needs.inputs().end());
  } catch (const NodeErrors& inner) {
    for (const std::string& line : inner.lines()) problems.errors.push_back(label_of(node) + ": " + line);
  } catch (const Error& error) {
    problems.errors.push_back(label_of(node) + ": " + error.what());
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (outputs.empty())
      failed_.insert(node.outputs[i]);
    else
      items_[node.outputs[i]] = outputs[i];
  }
}

void Scope::list_unknown_operators(const NodeProto& node, std::vector<std::string>& errors,
                                   std::set<const FunctionProto*>& seen, int depth) const {
  const auto look_inside = [&](const GraphProto& graph) {
    for (const NodeProto& inner : graph.nodes) list_unknown_operators(inner, errors, seen, depth + 1);
  };
  if (depth > kMaxNesting) return;
  const std::string type = qualified(node.domain, node.type);
  if (const FunctionProto* function = function_for(node)) {
    if (seen.insert(function).second) look_inside(function->body);
  } else if (converter_for(node) == nullptr) {
    errors.push_back(label_of(node) + ": " + why_unsupported(type));
  }
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph) look_inside(*attribute.graph);
  }
}

const FunctionProto* Scope::function_for(const NodeProto& node) const {
  const auto found = import_.functions.find({qualified(node.domain, node.type), node.overload});
  return found != import_.functions.end() ? found->second : nullptr;
}

std::vector<AttributeProto> Scope::attributes_of(const NodeProto& node) const {
  std::vector<AttributeProto> attributes;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.push_back(attribute);
      continue;
    }
    if (arguments_ == nullptr) fail("the attribute {} refers to a function's, outside any function", attribute.name);
    const auto argument = std::find_if(arguments_->begin(), arguments_->end(),
                                       [&](const AttributeProto& a) { return a.name == attribute.reference; });
    if (argument != arguments_->end()) attributes.emplace_back(*argument).name = attribute.name;
  }
  return attributes;
}

Items Scope::convert(const NodeProto& node, const Items& inputs) {
  std::vector<bool> wanted;
  for (const std::string_view output : node.outputs) wanted.push_back(!output.empty());
  Call call(*this, node.type, inputs, attributes_of(node), wanted);
  const std::string type = qualified(node.domain, node.type);
  Items outputs;
  if (const FunctionProto* function = function_for(node)) {
    outputs = call_function(*function, call);
  } else {
    const Converter converter = converter_for(node);
    if (converter == nullptr) throw Error(why_unsupported(type));
    if (opset() > kNewestOpset) fail("it is of opset {}, and the newest supported is {}", opset(), kNewestOpset);
    outputs = converter(call).items;
    inherit_packing(node, inputs, outputs);
  }
  call.require_all_read();
  for (size_t i = outputs.size(); i < wanted.size(); ++i) {
    if (wanted[i]) fail("output {} is not supported here", i);
  }
  outputs.resize(wanted.size());
  return outputs;
}

Items Scope::call_function(const FunctionProto& function, Call& call) {
  std::vector<AttributeProto> arguments;
  for (const std::string_view name : function.attributes) {
    if (const AttributeProto* given = call.attribute(name)) arguments.push_back(*given);
  }
  for (const AttributeProto& fallback : function.defaults) {
    const AttributeProto* given = call.attribute(fallback.name);
    arguments.push_back(given != nullptr ? *given : fallback);
  }
  Items inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.item(i));
  Scope scope = child(nullptr);
  scope.opsets_ = &function.opsets;
  scope.sees_parent_ = false;
  scope.arguments_ = &arguments;
  return scope.run(function.body, inputs);
}

void Scope::ask_for_inputs_behind(Value value) const {
  Sources sources;
  collect_sources(value, sources);
  if (!sources.small_inputs.empty()) throw NeedsValues({sources.small_inputs.begin(), sources.small_inputs.end()});
}

void Scope::ask_for_sizes_behind(Value value) const {
  Sources sources;
  collect_sources(value, sources);
  const Scope* root = this;
  while (root->parent_ != nullptr) root = root->parent_;
  const Graph& model = root->builder_.graph();
  const auto is_dynamic = [&](const NamedValue& input) { return !is_static(model.type(input.value).shape); };
  if (!sources.others && std::any_of(model.inputs().begin(), model.inputs().end(), is_dynamic))
    throw NeedsValues(std::vector<std::string>());
}

void Scope::collect_sources(Value value, Sources& sources) const {
  if (parent_ != nullptr && body_ == nullptr) return parent_->collect_sources(value, sources);
  const Graph& graph = builder_.graph();
  std::map<int32_t, Value> read_from;
  for (const Node& node : graph.nodes()) {
    if (const auto* read = node.op.as<ops::ReadDim>()) read_from[read->symbol.symbol()->id] = node.inputs[0];
  }
  std::set<Value> seen;
  Values pending = {value};
  const auto follow = [&](const Shape& sizes) {
    for (const Dim& size : sizes) {
      size.for_each_symbol([&](const Symbol& symbol) {
        if (read_from.contains(symbol.id)) pending.push_back(read_from[symbol.id]);
      });
    }
  };
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    follow(graph.type(next).shape);
    if (const Node* node = graph.producer(next)) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
      if (const auto* formulas = node->op.as<FromDims>()) follow(formulas->values);
    }
  }
  for (const NamedValue& input : graph.inputs()) {
    if (!seen.contains(input.value)) continue;
    if (body_ != nullptr) {
      const Value source = body_->source_of(input.value);
      if (source) {
        parent_->collect_sources(source, sources);
      } else {
        sources.others = true;
      }
      continue;
    }
    // A list of axes may have a dynamic length, but an array of data is not worth a plan for each of its values.
    const Type& type = graph.type(input.value);
    const Dim count = element_count(type.shape);
    if (count.is_static() ? count.value() <= kMaxSpecialisedElements : type.rank() == 1) {
      sources.small_inputs.insert(input.name);
    } else {
      sources.others = true;
    }
  }
}

}  // namespace camshaft::core::onnx
