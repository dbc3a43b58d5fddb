// Chains of view ops, seen as strides.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ops/views.h"

namespace camshaft::core::passes {

/// Where a value's elements lie in the dense buffer of `root`.
struct Strided {
  Value root;
  View view;
};
/// Looks through view ops, as far as a reshape that has to copy.
Strided trace(const Graph& graph, Value value);

/// The axes of a permuted dense view from the outermost in memory to the innermost. Those of size 1 keep their place.
std::optional<Ints> memory_order(const View& view);

/// Whether the op is a reshape or a transpose, which keep every element once.
bool is_rearrangement(const Op& op);
/// Whether `value` comes from a reshape that strides cannot express.
bool is_copying_reshape(const Graph& graph, Value value);

/// These two merge with the reshapes and transposes before them, leaving at most a reshape and then a transpose after
/// the last copy. Axes of size 1 are never transposed.
Value reshaped(GraphBuilder& b, Value x, const Shape& shape);
Value transposed(GraphBuilder& b, Value x, const Ints& order);
/// Merges a transpose or broadcast into the copying reshape that made `copy`. Nothing if the axes do not line up.
std::optional<Value> viewed_in_copy(GraphBuilder& b, const Op& view, Value copy);
/// Repeats a view op on `x`. A slice that lies within one part of a concatenation reads that part.
Value viewed(GraphBuilder& b, const Op& view, Value x);

/// Reshapes `x`, which broadcasts to `from`, as a reshape from `from` to `to` would, and leaves it un-broadcast.
/// Nothing where that would merge a broadcast axis with another.
std::optional<Value> reshaped_operand(GraphBuilder& b, Value x, const Shape& from, const Shape& to);

/// The smallest tensor that broadcasts to `x`, found by undoing broadcasts among the view ops that made it.
Value unbroadcast(GraphBuilder& b, Value x);

/// Whether each size is provably `to`'s or is the literal 1.
bool fits(const Shape& shape, const Shape& to);
bool is_empty(const Shape& shape);
bool takes_whole_axis(const ops::Slice& slice, const Shape& shape, size_t axis);

/// `items[order[i]]` for each i.
template <class Items>
Items permuted(const Items& items, const Ints& order) {
  Items result;
  for (int64_t axis : order) result.push_back(items[static_cast<size_t>(axis)]);
  return result;
}
Ints identity_order(size_t rank);
/// The order that swaps the last two axes.
Ints matrix_transpose_order(size_t rank);

}  // namespace camshaft::core::passes
