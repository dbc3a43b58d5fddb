#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"

namespace camshaft::core {

void merge_origin(Origin& origin, const Origin& more) {
  constexpr size_t kMostNames = 256;  // A long chain that folds into one node must not take quadratic time.
  for (const std::string& name : more) {
    if (origin.size() >= kMostNames) return;
    if (std::find(origin.begin(), origin.end(), name) == origin.end()) origin.push_back(name);
  }
}

const Node* Graph::producer(Value value) const {
  const int32_t node = values_[value.index()].node;
  return node < 0 ? nullptr : &nodes_[node];
}

const Tensor* Graph::constant(Value value) const {
  const auto* op = made_by<Constant>(value);
  return op != nullptr ? &op->tensor : nullptr;
}

std::string Graph::str() const {
  const auto list = [&](const Values& values, bool typed) {
    std::vector<std::string> parts;
    for (const Value value : values) {
      parts.push_back(fmt::format("v{}{}", value.id, typed ? ": " + type(value).str() : ""));
    }
    return join(parts);
  };
  std::string text;
  for (const auto& [name, value] : inputs_) text += fmt::format("input \"{}\" {}\n", name, list({value}, true));
  for (const Guard& guard : guards_) text += fmt::format("guard {}\n", guard.condition.str());
  for (const Node& node : nodes_) {
    text += fmt::format("{} = {}({})", list(node.outputs, true), node.op.str(), list(node.inputs, false));
    text += node.origin.empty() ? "\n" : "  # " + join(node.origin) + "\n";
  }
  for (const auto& [name, value] : outputs_) text += fmt::format("output \"{}\" v{}\n", name, value.id);
  return text;
}

Uses::Uses(const Graph& graph) : readers_(graph.value_count()), is_output_(graph.value_count()) {
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) {
      std::vector<const Node*>& readers = readers_[input.index()];
      if (readers.empty() || readers.back() != &node) readers.push_back(&node);
    }
  }
  for (const NamedValue& output : graph.outputs()) is_output_[output.value.index()] = true;
}

const Node* Uses::sole_reader(Value value) const {
  return readers(value).size() == 1 && !is_output(value) ? readers(value)[0] : nullptr;
}

}  // namespace camshaft::core
