#include "passes/fusion/groups.h"

#include <algorithm>

#include "ops/pointwise.h"

namespace camshaft::core::passes {
namespace {

struct Size {
  size_t instructions = 0;
  Values operands;

  /// With the maths of `map` in place of its result.
  Size including(const Node& map) const {
    Size size = *this;
    const auto& code = map.op.as<ops::Map>()->expr.code();
    const auto loads = std::count_if(code.begin(), code.end(), [](auto& i) { return i.opcode == Opcode::load; });
    size.instructions += std::max<size_t>(code.size() - loads, 1);
    std::erase(size.operands, map.outputs[0]);
    size.operands.insert(size.operands.end(), map.inputs.begin(), map.inputs.end());
    std::sort(size.operands.begin(), size.operands.end());
    size.operands.erase(std::unique(size.operands.begin(), size.operands.end()), size.operands.end());
    return size;
  }
  bool allowed() const { return instructions <= kMostInstructions && operands.size() <= kMostOperands; }
};

/// Whether a Map makes wider numbers of 8-bit integers and constants.
bool dequantizes(const Graph& graph, const Node& map) {
  const auto is_byte = [&](Value value) {
    return graph.type(value).dtype == DType::u8 || graph.type(value).dtype == DType::i8;
  };
  return is_float(graph.type(map.outputs[0]).dtype) && std::ranges::any_of(map.inputs, is_byte) &&
         std::ranges::all_of(map.inputs,
                             [&](Value input) { return is_byte(input) || graph.constant(input) != nullptr; });
}

}  // namespace

// The first partition finds every op that could be a group's anchor. Where there are several, as when two convolutions
// are added, the second leaves each of them its own maths, such as its bias.
Groups::Groups(const Graph& graph, const Uses& uses)
    : graph_(graph), uses_(uses), root_(graph), anchor_(graph), owner_(graph) {
  partition(false);
  choose_owners();
  partition(true);
}

void Groups::partition(bool by_owner) {
  for (Value value{0}; value.index() < graph_.value_count(); ++value.id) root_[value] = value;
  PerValue<Size> sizes(graph_);
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
    const bool is_map = node->op.is<ops::Map>();
    if (!is_map && !ops::Fused::takes_epilogue(node->op)) continue;
    const Value value = node->outputs[0];
    Value group = group_of_readers(value);
    // Bytes are stored, rather than the floats that are made of them.
    const bool may_move = is_map && (!owner_[value] || dequantizes(graph_, *node));
    if (group && by_owner && !may_move && owner_[value] != owner_[group]) group = {};
    if (is_map) {
      if (group && !sizes[group].including(*node).allowed()) group = {};
      if (!group) group = value;
      sizes[group] = sizes[group].including(*node);
      root_[value] = group;
    } else if (group && (!by_owner || owner_[value])) {
      root_[value] = group;
      if (by_owner) anchor_[group] = value;
    }
  }
}

Value Groups::group_of_readers(Value value) const {
  if (uses_.is_output(value)) return {};
  Value group;
  for (const Node* reader : uses_.readers(value)) {
    if (!reader->op.is<ops::Map>() || (group && group != root_[reader->outputs[0]])) return {};
    group = root_[reader->outputs[0]];
  }
  return group && graph_.type(group).shape == graph_.type(value).shape ? group : Value{};
}

void Groups::choose_owners() {
  const PerValue<int> depth = depths(graph_);
  for (const Node& node : graph_.nodes()) {
    if (node.outputs.size() != 1) continue;
    const Value value = node.outputs[0];
    Value& owner = owner_[value];
    if (!node.op.is<ops::Map>()) {
      if (!is_stored(value)) owner = value;
      continue;
    }
    // The end of the longest path wins, so that a shortcut is ready before the main branch adds it.
    for (Value input : node.inputs) {
      const Value candidate = is_stored(input) ? Value{} : owner_[input];
      if (candidate && (!owner || std::pair(depth[candidate], candidate) > std::pair(depth[owner], owner)))
        owner = candidate;
    }
  }
}

}  // namespace camshaft::core::passes
