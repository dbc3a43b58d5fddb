#include <algorithm>

#include "ir/rewrite.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "passes/attention/attention_passes.h"

namespace camshaft::core::passes {
namespace {

/// Whether it is a sum or product of one operand and a constant, which costs a norm less than a launch would.
bool is_offset(const Node* node) {
  const auto* map = node != nullptr ? node->op.as<ops::Map>() : nullptr;
  if (map == nullptr || node->inputs.size() != 1) return false;
  const auto is_free = [](const Instruction& i) { return info(i.opcode).arity == 0 || i.opcode == Opcode::cast; };
  const auto is_costly = [](const Instruction& i) { return info(i.opcode).is_costly || !is_float(i.type); };
  const std::vector<Instruction>& code = map->expr.code();
  return std::ranges::count_if(code, is_free) + 1 >= std::ssize(code) && std::ranges::none_of(code, is_costly);
}

}  // namespace

Graph inline_modulation(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, const Node& node) -> Values {
    const auto* fused = node.op.as<ops::Fused>();
    if (fused == nullptr || !fused->anchor.is<ops::Norm>() || fused->epilogue.empty()) return {};
    Values inputs = node.inputs;
    Expr epilogue;
    epilogue.finish(epilogue.splice(fused->epilogue, [&](const Instruction& leaf) {
      if (leaf.opcode == Opcode::acc) return epilogue.add(leaf);
      const Value operand = node.inputs[leaf.integer];
      const Node* maths = r.source.producer(operand);
      if (leaf.integer == 0 || fused->prologue.loads(leaf.integer) || !is_offset(maths) ||
          r.uses.sole_reader(operand) == nullptr) {
        return epilogue.add(leaf);
      }
      r.absorb(*maths);
      inputs[leaf.integer] = maths->inputs[0];
      return epilogue.splice(maths->op.as<ops::Map>()->expr,
                             [&](const Instruction& load) { return epilogue.load(leaf.integer, load.type); });
    }));
    if (inputs == node.inputs) return {};
    return r.builder.add(ops::Fused{fused->anchor, fused->anchor_inputs, fused->prologue, epilogue}, r[inputs]);
  });
}

}  // namespace camshaft::core::passes
