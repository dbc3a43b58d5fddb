// Passes keep each node's origin in running order, so a model's node has its result in the last op that credits it,
// provided that the op credits no later node. A wrong name would clip a tensor silently, so doubt means no name.
#include "build/tensor_names.h"

#include <algorithm>

#include "base/error.h"
#include "ops/views.h"
#include "passes/strides.h"

namespace camshaft::core {
namespace {

/// For each of the model's nodes, the last op that computes something for it.
std::map<std::string, const Node*> last_ops(const Graph& graph) {
  std::map<std::string, const Node*> last;
  for (const Node& node : graph.nodes()) {
    if (ops::is_view(node.op)) continue;
    for (const std::string& name : node.origin) last[name] = &node;
  }
  return last;
}

/// The model's nodes whose results lie in the op's: one, or several projections that are sliced apart again.
std::vector<std::string> nodes_ending_in(const Node& op, const Uses& uses) {
  std::vector<std::string> names = {op.origin.back()};
  for (const Node* reader : uses.readers(op.outputs[0])) {
    if (!reader->op.is<ops::Slice>() || reader->origin.empty()) continue;
    if (std::count(op.origin.begin(), op.origin.end(), reader->origin.back()) > 0)
      merge_origin(names, {reader->origin.back()});
  }
  return names;
}

}  // namespace

void require_valid(const Ranges& ranges) {
  for (const auto& [name, range] : ranges) {
    if (!(range >= 0)) fail("the range of \"{}\" is {}, but must be a magnitude: zero or more", name, range);
  }
}

TensorNames::TensorNames(const Graph& imported, const Graph& optimized, ResultNames results)
    : results_(std::move(results)), parts_(optimized.value_count()) {
  std::map<std::string, Aliases> aliases = aliases_in(imported);
  const auto with_aliases = [&](const std::string& name) {
    Aliases names = {name};
    merge_origin(names, aliases[name]);
    return names;
  };
  for (const auto& [name, value] : optimized.inputs()) parts_[value.index()] = {with_aliases(name)};

  const std::map<std::string, const Node*> last = last_ops(optimized);
  const Uses uses(optimized);
  std::map<std::string, int> unnamed;
  for (const Node& op : optimized.nodes()) {
    if (op.origin.empty() || op.outputs.empty() || ops::is_view(op.op)) continue;
    const std::vector<std::string> nodes = nodes_ending_in(op, uses);
    const auto is_named = [&](const std::string& node) { return last.at(node) == &op && result_name(node); };
    if (std::all_of(nodes.begin(), nodes.end(), is_named)) {
      for (const std::string& node : nodes) parts_[op.outputs[0].index()].push_back(with_aliases(*result_name(node)));
    }
    for (const Value output : op.outputs) {
      std::vector<Aliases>& parts = parts_[output.index()];
      if (parts.empty()) parts = {{fmt::format("{}#{}", nodes[0], unnamed[nodes[0]]++)}};
    }
  }

  for (const std::vector<Aliases>& parts : parts_) {
    for (const Aliases& names : parts) known_.insert(names.begin(), names.end());
  }
  for (const Node& op : imported.nodes()) {
    if (const auto name = op.origin.empty() ? std::nullopt : result_name(op.origin.back())) known_.insert(*name);
  }
}

std::optional<std::string> TensorNames::result_name(const std::string& node) const {
  if (!results_) return node;
  const auto found = results_->find(node);
  return found != results_->end() ? std::optional(found->second) : std::nullopt;
}

std::map<std::string, TensorNames::Aliases> TensorNames::aliases_in(const Graph& imported) const {
  const std::map<std::string, const Node*> last = last_ops(imported);
  std::vector<std::optional<std::string>> source(imported.value_count());
  for (const auto& [name, value] : imported.inputs()) source[value.index()] = name;
  std::map<std::string, std::optional<std::string>> source_of_view;
  for (const Node& op : imported.nodes()) {
    if (op.origin.empty() || op.outputs.empty()) continue;
    const std::string& node = op.origin.back();
    std::optional<std::string>& name = source[op.outputs[0].index()];
    if (passes::is_rearrangement(op.op)) name = source[op.inputs[0].index()];
    if (!last.contains(node)) {
      source_of_view[node] = name;
    } else if (last.at(node) == &op) {
      name = result_name(node);
    }
  }
  std::map<std::string, Aliases> aliases;
  for (const auto& [node, name] : source_of_view) {
    if (const auto alias = result_name(node); alias && name) aliases[*name].push_back(*alias);
  }
  return aliases;
}

std::optional<double> TensorNames::find(const Ranges& ranges, Value value) const {
  std::optional<double> widest;
  for (const Aliases& names : parts_[value.index()]) {
    const auto name = std::find_if(names.begin(), names.end(), [&](const auto& each) { return ranges.contains(each); });
    if (name == names.end()) return std::nullopt;
    widest = std::max(widest.value_or(0), ranges.at(*name));
  }
  return widest;
}

void TensorNames::record(Ranges& ranges, Value value, double range) const {
  for (const Aliases& names : parts_[value.index()]) {
    for (const std::string& name : names) ranges[name] = range;
  }
}

}  // namespace camshaft::core
