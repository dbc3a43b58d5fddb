#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ir/graph.h"

namespace camshaft::core {

/// Makes a `Graph`. It types each node, merges identical ones, folds small constants and does shape arithmetic.
/// `ops/make.h` has the convenient calls. Errors give the rule and the types; the caller adds the node's name.
class GraphBuilder {
 public:
  /// New symbols are numbered from `symbol_count`.
  explicit GraphBuilder(size_t symbol_count = 0);
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();
  /// A builder for the body of an If or Loop: it shares this one's symbols, and none of its values.
  GraphBuilder subgraph() const;

  Dim symbol(std::string name, int64_t min = 0, int64_t max = kUnbounded);
  Value input(std::string name, Type type);
  void output(std::string name, Value value);
  Values add(const Op& op, const Values& inputs);
  /// For an op with one output.
  Value add1(const Op& op, const Values& inputs) { return add(op, inputs).front(); }
  Value constant(const Tensor& tensor) { return add1(Constant{tensor}, {}); }
  /// Throws if `condition` is provably false, and leaves a guard unless it is provably true.
  void require(const Dim& condition, std::string rule, Shape values = {});
  void add_guard(Guard guard);

  /// The origin of nodes added from now on.
  void set_origin(Origin origin);
  const Origin& origin() const;

  /// The graph so far.
  const Graph& graph() const;
  // By value, since adding nodes moves the graph's own.
  Type type(Value value) const { return graph().type(value); }
  Shape shape(Value value) const { return graph().type(value).shape; }
  DType dtype(Value value) const { return graph().type(value).dtype; }
  size_t rank(Value value) const { return graph().type(value).rank(); }

  /// The elements of a small integer or bool tensor, where they are known as formulas.
  std::optional<Shape> dims(Value value) const;
  /// Whether `value` depends on constants alone.
  bool is_known(Value value) const;
  /// Computes a value of any size for which `is_known` holds.
  std::optional<Tensor> evaluate(Value value) const;

  /// The graph, without the nodes that no output needs. The builder can go on.
  Graph finish() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace camshaft::core
