#pragma once

#include "ir/graph.h"
#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// Bounds on a fused expression, which keep kernels small and their operands in registers.
constexpr size_t kMostInstructions = 64, kMostOperands = 8;

/// Divides the Maps of a graph into groups that each store one result, their root. The values inside a group have the
/// root's shape and no readers outside it, so no work is repeated. A group may be the epilogue of one op, its anchor.
class Groups {
 public:
  /// Why a value is not in the group of its readers.
  enum class Obstacle : uint8_t { none, is_output, other_readers, broadcast, other_anchor, too_large };

  Groups(const Graph& graph, const Uses& uses);

  /// `value` itself when it is stored.
  Value root(Value value) const { return root_[value]; }
  bool is_stored(Value value) const { return root_[value] == value; }
  /// The result of the anchor of the group with this root, if it has one.
  Value anchor(Value root) const { return anchor_[root]; }
  Obstacle obstacle(Value value) const { return obstacle_[value]; }

 private:
  void partition(bool by_owner);
  /// The group that holds every reader of `value`, if there is one and it has `value`'s shape.
  Value group_of_readers(Value value);
  /// No group, for this reason.
  Value decline(Value value, Obstacle why);
  void choose_owners();

  const Graph& graph_;
  const Uses& uses_;
  PerValue<Value> root_, anchor_;
  /// The anchor in whose epilogue a value is best computed.
  PerValue<Value> owner_;
  PerValue<Obstacle> obstacle_;
};

}  // namespace camshaft::core::passes
