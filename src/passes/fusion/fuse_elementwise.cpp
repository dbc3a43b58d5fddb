#include <algorithm>

#include "ops/make.h"
#include "ops/pointwise.h"
#include "passes/fusion/groups.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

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

class FuseElementwise {
 public:
  explicit FuseElementwise(Rewriter& r) : r_(r), groups_(r.source, r.uses) {}

  // The nodes inside a group are copied as well, and are dropped afterwards because nothing reads them.
  Values operator()(const Node& node) {
    if (node.outputs.size() != 1 || !groups_.is_stored(node.outputs[0])) return {};
    if (!node.op.is<ops::Map>()) return ops::Fused::takes_prologue(node.op) ? fused(node, nullptr) : Values{};
    const Splice maths(r_.source, groups_, node.outputs[0]);
    if (const Value anchor = groups_.anchor(node.outputs[0])) return fused(*r_.source.producer(anchor), &maths);
    if (maths.is_single_map()) return {};
    Origin origin;
    maths.credit(origin);
    r_.builder.set_origin(std::move(origin));
    return r_.builder.add(ops::Map{maths.loading(maths.operands(), 0)}, r_[maths.operands()]);
  }

 private:
  std::optional<Splice> prologue_of(const Node& anchor) const {
    if (!ops::Fused::takes_prologue(anchor.op)) return std::nullopt;
    const Value x = anchor.inputs[0];
    if (r_.source.made_by<ops::Map>(x) == nullptr || groups_.anchor(x) || r_.uses.sole_reader(x) == nullptr) return {};
    Splice prologue(r_.source, groups_, x);
    if (prologue.operands().empty()) return std::nullopt;
    return prologue;
  }

  Values fused(const Node& anchor, const Splice* epilogue) {
    const std::optional<Splice> prologue = prologue_of(anchor);
    if (!prologue && epilogue == nullptr) return {};
    ops::Fused op{.anchor = anchor.op, .anchor_inputs = static_cast<int64_t>(anchor.inputs.size())};
    Origin origin = anchor.origin;
    Values inputs = anchor.inputs;
    const Shape& shape = r_.source.type(anchor.inputs[0]).shape;
    if (prologue) {
      inputs = prologue->operands();
      std::stable_partition(inputs.begin(), inputs.end(), [&](Value v) { return r_.source.type(v).shape == shape; });
      op.prologue = prologue->loading(inputs, 0);
      prologue->credit(origin);
    }
    if (epilogue != nullptr) {
      const size_t first = inputs.size();
      inputs.insert(inputs.end(), epilogue->operands().begin(), epilogue->operands().end());
      op.epilogue = epilogue->loading(inputs, first);
      epilogue->credit(origin);
    }
    inputs = r_[inputs];
    if (prologue) inputs[0] = ops::broadcast_to(r_.builder, inputs[0], shape);
    r_.builder.set_origin(std::move(origin));
    return r_.builder.add(op, inputs);
  }

  Rewriter& r_;
  Groups groups_;
};

}  // namespace

Graph fuse_elementwise(const Graph& graph) { return rewrite_with<FuseElementwise>(graph); }

}  // namespace camshaft::core::passes
