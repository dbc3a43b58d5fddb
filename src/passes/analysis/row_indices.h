// Exporters write x[arange(batch), i] as a gather at `row * length + i` from the flattened x. This follows such
// indices, so that the gather can be shown to stay within each row.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace camshaft::core::passes {

/// Both ends are included.
struct Interval {
  Dim least, most;
};

/// Each element of an integer tensor is `stride * row + offset`, where `row` is its row's position in the batch and the
/// offset does not depend on that. Most tensors have stride 0.
struct RowIndex {
  Dim stride = 0;
  std::optional<Interval> offsets = {};

  /// Whether it provably points into its own row of an axis in which each row has `length` elements.
  bool stays_within(const Dim& length) const;
};

/// For a node that has no inputs, or that picks positions along an axis.
std::optional<Interval> known_interval(const Graph& graph, const Node& node);

/// Nothing where the result depends on the row's position in some other way.
std::optional<RowIndex> row_index_of(const Expr& expr, std::span<const RowIndex> operands);

}  // namespace camshaft::core::passes
