#pragma once

#include "ir/graph.h"
#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// Bounds on a fused expression, which keep kernels small and their operands in registers.
constexpr size_t kMostInstructions = 64, kMostOperands = 8;

/// Divides the Maps of a graph into groups that each store one result, their root. The values inside a group have the
/// root's shape and no readers outside it, so no work is repeated. A group may be the epilogue of one op, its anchor.
/// `fusion_diagnostics.cpp` puts these rules into words for users.
class Groups {
 public:
  Groups(const Graph& graph, const Uses& uses);

  /// `value` itself when it is stored.
  Value root(Value value) const { return root_[value]; }
  bool is_stored(Value value) const { return root_[value] == value; }
  /// The result of the anchor of the group with this root, if it has one.
  Value anchor(Value root) const { return anchor_[root]; }

 private:
  void partition(bool by_owner);
  /// The group that holds every reader of `value`, if there is one and it has `value`'s shape.
  Value group_of_readers(Value value) const;
  void choose_owners();

  const Graph& graph_;
  const Uses& uses_;
  PerValue<Value> root_, anchor_;
  /// The anchor in whose epilogue a value is best computed.
  PerValue<Value> owner_;
};

}  // namespace camshaft::core::passes
