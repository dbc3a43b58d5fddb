#include "passes/analysis/pattern.h"

#include <algorithm>

#include "ops/pointwise.h"

namespace camshaft::core::passes {

Term::Term(const Graph& graph, Value value) : graph_(&graph) { enter(value); }

void Term::enter(Value value) {
  value_ = value;
  const auto* map = graph_->made_by<ops::Map>(value);
  reg_ = map != nullptr && map->expr.code().back().opcode != Opcode::load ? map->expr.result() : -1;
}

const Expr& Term::expr() const { return graph_->made_by<ops::Map>(value_)->expr; }

Term Term::operator[](size_t argument) const {
  Term result = *this;
  result.reg_ = instruction().args[argument];
  if (result.is(Opcode::load)) result.enter(graph_->producer(value_)->inputs[result.instruction().integer]);
  return result;
}

std::optional<double> Term::constant() const {
  if (!is_float(type())) return std::nullopt;
  if (is(Opcode::constant)) return instruction().real;
  const Tensor* tensor = reg_ < 0 ? graph_->constant(value_) : nullptr;
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return to_doubles(*tensor)[0];
}

Value Term::emit(Rewriter& r) const {
  if (value()) return r[value_];
  return emit_map(r.builder, Expr(expr()).finish(reg_), r[graph_->producer(value_)->inputs],
                  graph_->type(value_).rank());
}

std::optional<Scaled> as_scaled(const Term& term) {
  if (!term.is(Opcode::mul) && !term.is(Opcode::div)) return std::nullopt;
  if (const auto right = term[1].constant()) return Scaled{term[0], term.is(Opcode::mul) ? *right : 1 / *right};
  if (const auto left = term[0].constant(); left && term.is(Opcode::mul)) return Scaled{term[1], *left};
  return std::nullopt;
}

Value emit_map(GraphBuilder& b, const Expr& expr, const Values& operands, size_t rank) {
  Expr compact;
  Values used;
  compact.finish(compact.splice(expr, [&](const Instruction& load) {
    const Value operand = operands[load.integer];
    const auto place = std::find(used.begin(), used.end(), operand) - used.begin();
    if (place == std::ssize(used)) used.push_back(operand);
    return compact.load(place, load.type);
  }));
  if (used.empty()) {
    const Tensor scalar(compact.type(), Ints(rank, 1));
    evaluate(compact, {}, nullptr, scalar);
    return b.constant(scalar);
  }
  return compact.code().size() == 1 ? used[0] : b.add1(ops::Map{compact}, used);
}

void credit_pattern(Rewriter& r, const Node& last, const Values& inputs) {
  constexpr size_t kMostNodes = 48;
  std::vector<const Node*> nodes = {&last};
  for (size_t i = 0; i < nodes.size() && nodes.size() < kMostNodes; ++i) {
    for (Value input : nodes[i]->inputs) {
      const Node* node = r.source.producer(input);
      if (node == nullptr || node->inputs.empty() || std::count(inputs.begin(), inputs.end(), input) > 0) continue;
      if (std::find(nodes.begin(), nodes.end(), node) == nodes.end()) nodes.push_back(node);
    }
  }
  std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->outputs < b->outputs; });
  Origin origin;
  for (const Node* node : nodes) merge_origin(origin, node->origin);
  r.builder.set_origin(std::move(origin));
}

}  // namespace camshaft::core::passes
