#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// Lowered to writes into slices of one buffer, so no back end sees it.
struct Concat {
  CAMSHAFT_OP("concat");
  int64_t axis = 0;

  void fields(FieldVisitor& f) { f("axis", axis); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// (x, value): x with a slice of `value`'s shape replaced. It is done in place when x is dead; no back end sees it.
struct Assign {
  CAMSHAFT_OP("assign");
  Shape starts, steps;

  void fields(FieldVisitor& f) {
    f("starts", starts);
    f("steps", steps);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// (x, scalar): x surrounded by the scalar. Amounts are not negative. Passes see it, but no back end does.
struct Pad {
  CAMSHAFT_OP("pad");
  Shape before, after;

  void fields(FieldVisitor& f) {
    f("before", before);
    f("after", after);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

/// In `Gather::from` and `Scatter::from`: this axis of the data is addressed by the next index input.
constexpr int64_t kIndexed = -1;

/// (data, indices...): every kind of gather. At position p of the result, the coordinate on the data's axis `a` is
/// p[from[a]], or the next index input's element at p. Indices are int32 or int64 and fit `shape`, as Map inputs do.
/// A negative index counts from the end; one out of range is an error.
struct Gather {
  CAMSHAFT_OP("gather");
  Ints from;
  Shape shape;

  void fields(FieldVisitor& f) {
    f("from", from);
    f("shape", shape);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// (data, updates, indices...): a copy of data, with each update sent where `Gather` would have read it from.
/// Where indices repeat, the result is that of applying the updates in row-major order.
struct Scatter {
  CAMSHAFT_OP("scatter");
  enum class Combine : uint8_t { replace, add, mul, min, max };
  Ints from;
  Combine combine = Combine::replace;
  /// A promise that no two updates go to one element, so they may be applied in any order. If it is broken, the element
  /// gets any one of them. An update whose index is out of range must not be written anywhere.
  bool unique_indices = false;

  void fields(FieldVisitor& f) {
    f("from", from);
    f("combine", combine, Combine::max);
    f.optional("unique_indices", unique_indices);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The rule that a bad index broke, in the same words on every back end.
std::string index_fault_text(int64_t index, int64_t size);

}  // namespace camshaft::core::ops
