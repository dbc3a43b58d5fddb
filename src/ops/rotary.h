#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// (x, cos, sin, [gain]): a rotary position embedding along the last of x's four axes. The other inputs are floats of
/// any width that fit x on the first three axes.
///
/// Each pair (a, b) of the first `rotated` columns becomes (a cos - b sin, b cos + a sin), and the rest pass through.
/// The tables have a value for each of those columns, or for each pair.
struct Rotary {
  CAMSHAFT_OP("rotary");
  int64_t rotated = 2;
  /// Pairs are neighbours, rather than `rotated / 2` apart.
  bool interleaved = false;
  /// First, each row is divided by sqrt(mean(x * x) + epsilon), and multiplied by the gain, which fits x.
  bool normalizes = false;
  double epsilon = 0;

  void fields(FieldVisitor& f) {
    f("rotated", rotated);
    f("interleaved", interleaved);
    f("normalizes", normalizes);
    f("epsilon", epsilon);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
