// Rare ops that the other primitives cannot express.
#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// The same bits as another type of the same width.
struct BitCast {
  CAMSHAFT_OP("bit_cast");
  DType to = DType::f32;

  void fields(FieldVisitor& f) { f("to", to); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The greedy step of non-maximum suppression: (FP32 boxes [G,n,4], bool eligible [G,n], FP32 scalar threshold,
/// int64 scalar limit) gives bool kept [G,n]. A box is two low coordinates, then two high ones.
/// In each group, in order and until `limit` are kept, an eligible box is kept unless it overlaps one that was:
/// their intersection is positive and, divided by their union in FP32, above the threshold.
struct NonMaxSuppression {
  CAMSHAFT_OP("suppress");

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// Finds the distinct rows of [n,m], sorted or in order of appearance. It gives three int64 [n] vectors and a count:
/// where each first appears (then zeros), which of them each row is, and how often each appears (then zeros).
struct Unique {
  CAMSHAFT_OP("unique");
  bool sorted = true;

  void fields(FieldVisitor& f) { f("sorted", sorted); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// Of floating-point [..., n, n], giving [...].
struct Determinant {
  CAMSHAFT_OP("determinant");

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// A uint64 scalar that differs every time, to seed random numbers. It has no inputs.
struct RandomSeed {
  CAMSHAFT_OP("entropy");
  static constexpr bool impure = true;

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
