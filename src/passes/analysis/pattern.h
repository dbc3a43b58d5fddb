#pragma once

#include <optional>

#include "ir/rewrite.h"

namespace camshaft::core::passes {

/// A node in the expression tree of elementwise maths. It looks through the boundaries between Maps, so that a pattern
/// matches however the model divides it.
class Term {
 public:
  Term(const Graph& graph, Value value);

  /// `load` for a value that no Map makes.
  Opcode opcode() const { return reg_ < 0 ? Opcode::load : instruction().opcode; }
  bool is(Opcode other) const { return opcode() == other; }
  DType type() const { return reg_ < 0 ? graph_->type(value_).dtype : instruction().type; }
  Term operator[](size_t argument) const;
  /// Nothing unless it is a floating-point scalar constant.
  std::optional<double> constant() const;
  bool is(double number) const { return constant() == number; }
  /// The graph's value for it. There is none for a term in the middle of a Map.
  Value value() const { return reg_ < 0 || reg_ == expr().result() ? value_ : Value{}; }
  /// The op that makes it, when that is a `T` and not elementwise maths.
  template <class T>
  const T* made_by() const {
    return reg_ < 0 ? graph_->made_by<T>(value_) : nullptr;
  }
  /// An input of the op that `made_by` found.
  Term input(size_t i) const { return {*graph_, graph_->producer(value_)->inputs[i]}; }
  /// Adds it to the graph being built, un-broadcast. The term must belong to `r.source`.
  Value emit(Rewriter& r) const;

  bool operator==(const Term&) const = default;

 private:
  const Expr& expr() const;
  const Instruction& instruction() const { return expr()[reg_]; }
  void enter(Value value);

  const Graph* graph_;
  Value value_;
  Reg reg_ = -1;
};

/// A term times a constant.
struct Scaled {
  Term term;
  double factor;
};
/// Matches a product with a constant, or a division by one.
std::optional<Scaled> as_scaled(const Term& term);

/// A Map of `expr` with only the operands that it loads, each once. It is a constant where there are none, and the
/// operand itself where there is no maths. The result has rank `rank`, and is not broadcast.
Value emit_map(GraphBuilder& b, const Expr& expr, const Values& operands, size_t rank);

/// Gives the nodes added from now on the origins of those that computed `last` from `inputs`, earliest first.
void credit_pattern(Rewriter& r, const Node& last, const Values& inputs);

}  // namespace camshaft::core::passes
