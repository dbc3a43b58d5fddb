// Computing on tensors whose sizes grow from run to run, in buffers whose sizes do not.
#pragma once

#include "ir/builder.h"
#include "passes/state/growth.h"

namespace camshaft::core::passes {

/// Copies a graph's nodes, giving each tensor the shape that it has when the caches are full. Its true elements are at
/// the front of each axis, and the rest may hold anything, so whatever combines elements along such an axis masks them.
class Padder {
 public:
  /// `length` is an int64 scalar in `b`, with the value of `growth.past()`.
  Padder(const Graph& source, GraphBuilder& b, Growth& growth, Value length);

  /// `padded` has the input's shape when the caches are full.
  void set_input(Value input, Value padded);
  /// `buffer` has the capacity on the growing axis, and zeros past the length.
  void set_cache(Value input, Value buffer);
  void add(const Node& node);
  Value operator[](Value source) const { return values_[source.index()]; }
  /// A size of the source graph, as an int64 scalar.
  Value data_of(const Dim& size);

 private:
  Shape shape(Value source);
  bool grows(Value source, int64_t axis);
  bool grows(Value source);
  Values inputs_of(const Node& node) const;
  Op padded(const Op& op);
  Value data_of(const Atom& atom);
  /// 0, 1, 2 and so on, along one axis of an array of that rank.
  Value positions(const Dim& size, size_t axis, size_t rank);
  /// With `fill` in place of its padding along `axes`.
  Value masked(Value source, const Ints& axes, Value fill);
  Value masked(Value source, const Ints& axes, double fill);
  /// `x`, moved `offset` positions along an axis that then has `size`. What comes in at either end repeats an edge.
  Value shifted(Value x, size_t axis, const Dim& offset, const Dim& size, const Dim& step = 1);
  /// `base`, with `part` written over it from `starts` on.
  Value overlaid(Value base, Value part, const Shape& starts);

  Values convert(const Node& node);
  Value reshape(const Node& node);
  Value slice(const Node& node);
  Value concat(const Node& node);
  Value pad(const Node& node);
  Value index(const Node& node);
  Value reduce(const Node& node);
  Value attend(const Node& node);

  const Graph& source_;
  GraphBuilder& b_;
  Growth& growth_;
  Value length_;
  Values values_;
  /// By value: the whole buffer, for a cache and its transposes and casts.
  Values buffers_;
};

}  // namespace camshaft::core::passes
