// Ops that only change how elements are addressed. They become operand strides, so no back end sees them.
#pragma once

#include "ir/op.h"
#include "ir/view.h"

namespace camshaft::core::ops {

struct Reshape {
  CAMSHAFT_OP("reshape");
  Shape shape;

  void fields(FieldVisitor& f) { f("shape", shape); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// Axis `i` of the result is axis `order[i]` of the input.
struct Transpose {
  CAMSHAFT_OP("transpose");
  Ints order;

  void fields(FieldVisitor& f) { f("order", order); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// To a shape of the same rank. Each input size is the result's or 1, which may be known only at run time.
struct Broadcast {
  CAMSHAFT_OP("broadcast");
  Shape shape;

  void fields(FieldVisitor& f) { f("shape", shape); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// On each axis, `size` elements from `start` on, `step` apart. Steps may be negative. All must lie in the input.
struct Slice {
  CAMSHAFT_OP("slice");
  Shape starts, steps, sizes;

  void fields(FieldVisitor& f) {
    f("starts", starts);
    f("steps", steps);
    f("sizes", sizes);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

bool is_view(const Op& op);
/// What a view op makes of `view`. Nothing for a reshape that strides cannot express.
std::optional<View> apply_view(const Op& op, const View& view);
Ints inverse_order(std::span<const int64_t> order);

/// The type rule that `Slice` and `Assign` share.
void require_inside(TypeContext& c, const Shape& shape, const Shape& starts, const Shape& steps, const Shape& sizes);
/// `on_dims` for an op that only moves the elements of its first `moved` inputs.
std::optional<Shape> move_dims(const Op& op, std::span<const DimTensor> in, size_t moved, const Ints& result);

}  // namespace camshaft::core::ops
