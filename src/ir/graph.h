#pragma once

#include <string>
#include <vector>

#include "ir/op.h"

namespace camshaft::core {

/// The names of the model's nodes that a node came from.
using Origin = std::vector<std::string>;

/// Appends the names that `origin` lacks.
void merge_origin(Origin& origin, const Origin& more);

struct Node {
  Op op;
  Values inputs, outputs;
  Origin origin;
};

struct NamedValue {
  std::string name;
  Value value;
};

/// Typed SSA nodes in an order in which they can run. It is immutable: `GraphBuilder` makes one, `rewrite` the next.
class Graph {
 public:
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<NamedValue>& inputs() const { return inputs_; }
  const std::vector<NamedValue>& outputs() const { return outputs_; }
  const std::vector<Guard>& guards() const { return guards_; }
  size_t value_count() const { return values_.size(); }
  /// One more than the highest symbol id here, in sub-graphs and in enclosing graphs.
  size_t symbol_count() const { return symbol_count_; }

  const Type& type(Value value) const { return values_[value.index()].type; }
  /// Null for a graph input. Adding nodes through a builder invalidates the pointer, and those from `type`.
  const Node* producer(Value value) const;
  /// The producer's op, when it is a `T`.
  template <class T>
  const T* made_by(Value value) const {
    const Node* node = producer(value);
    return node != nullptr ? node->op.as<T>() : nullptr;
  }
  /// Null unless a `Constant` produces it.
  const Tensor* constant(Value value) const;

  std::string str() const;

 private:
  friend class GraphBuilder;
  struct ValueInfo {
    Type type;
    int32_t node = -1;
  };

  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  std::vector<NamedValue> inputs_, outputs_;
  std::vector<Guard> guards_;
  size_t symbol_count_ = 0;
};

/// Who reads each value.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Each reader once, in order.
  const std::vector<const Node*>& readers(Value value) const { return readers_[value.index()]; }
  bool is_output(Value value) const { return is_output_[value.index()]; }
  /// The one node that reads it, or null if there are others or it is a graph output.
  const Node* sole_reader(Value value) const;

 private:
  std::vector<std::vector<const Node*>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace camshaft::core
