#pragma once

#include <algorithm>
#include <map>

#include "ops/pointwise.h"
#include "passes/fusion/groups.h"

namespace camshaft::core::passes {

/// The maths of one group as one expression.
class Splice {
 public:
  Splice(const Graph& graph, const Groups& groups, Value root) : graph_(graph), groups_(groups), root_(root) {
    expr_.finish(visit(root));
  }

  const Values& operands() const { return operands_; }
  bool is_single_map() const { return members_.size() == 1; }
  void credit(Origin& origin) const {
    for (const Node* member : members_) merge_origin(origin, member->origin);
  }

  /// The expression, with its loads numbered by their place in `inputs`.
  Expr loading(const Values& inputs, size_t first) const {
    Expr result;
    return result.finish(result.splice(expr_, [&](const Instruction& leaf) {
      if (leaf.opcode == Opcode::acc) return result.acc(leaf.type);
      const auto place = std::find(inputs.begin() + first, inputs.end(), operands_[leaf.integer]);
      return result.load(place - inputs.begin(), leaf.type);
    }));
  }

 private:
  Reg visit(Value value) {
    if (const auto known = registers_.find(value); known != registers_.end()) return known->second;
    const Reg result = compute(value);
    registers_[value] = result;
    return result;
  }

  Reg compute(Value value) {
    const DType type = graph_.type(value).dtype;
    if (value == groups_.anchor(root_)) return expr_.acc(type);
    if (groups_.root(value) != root_) {
      operands_.push_back(value);
      return expr_.load(static_cast<int64_t>(operands_.size()) - 1, type);
    }
    const Node& map = *graph_.producer(value);
    std::vector<Reg> inputs;
    for (Value input : map.inputs) inputs.push_back(visit(input));
    members_.push_back(&map);
    return expr_.splice(map.op.as<ops::Map>()->expr, [&](const Instruction& load) { return inputs[load.integer]; });
  }

  const Graph& graph_;
  const Groups& groups_;
  Value root_;
  Expr expr_;
  Values operands_;
  std::vector<const Node*> members_;
  std::map<Value, Reg> registers_;
};

}  // namespace camshaft::core::passes
