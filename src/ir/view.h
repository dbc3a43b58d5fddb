#pragma once

#include <optional>
#include <span>

#include "ir/dim.h"

namespace camshaft::core {

/// Where a tensor's elements lie in a buffer, counted in elements. Strides may be zero or negative.
/// An axis of literal size 1 always has stride 0.
struct View {
  Shape shape;
  Shape strides;
  Dim offset;

  static View dense(const Shape& shape);

  size_t rank() const { return shape.size(); }
  /// Whether it is provably row-major without gaps, at any offset.
  bool is_dense() const;
  bool operator==(const View&) const = default;

  /// Axis `i` of the result is axis `order[i]` of this.
  View transposed(std::span<const int64_t> order) const;
  /// `to` has the same rank.
  View broadcast(const Shape& to) const;
  View sliced(const Shape& starts, const Shape& steps, const Shape& sizes) const;
  /// Nothing when strides cannot provably express it.
  std::optional<View> reshaped(const Shape& to) const;
};

/// Merges neighbouring axes, and drops those of size 1, wherever all `views` (of one shape) allow it.
/// At least one axis remains.
void coalesce(std::span<View> views);

}  // namespace camshaft::core
