#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// Elementwise maths: `load i` reads input i. Inputs have one rank, and each size is the result's or the literal 1.
struct Map {
  CAMSHAFT_OP("map");
  Expr expr;

  void fields(FieldVisitor& f) { f("expr", expr); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& shape) const;
};

/// An op, the anchor, with elementwise maths fused on either side. In both expressions, `load i` reads input i.
///  - The first `anchor_inputs` inputs are the anchor's.
///  - `prologue`, if any, stands in for the anchor's input 0, whose shape is that of input 0. Its loads fit that shape.
///  - `epilogue`, if any, gives the result from `acc`, which has the anchor's result type. Its loads fit the result.
/// MatMul, Conv, ConvTranspose, Pool, Reduce, Softmax and Norm take an epilogue; the last three also take a prologue.
struct Fused {
  CAMSHAFT_OP("fused");
  Op anchor;
  int64_t anchor_inputs = 1;
  Expr prologue, epilogue;

  static bool takes_prologue(const Op& op);
  static bool takes_epilogue(const Op& op);
  void fields(FieldVisitor& f) {
    f("anchor", anchor);
    f("anchor_inputs", anchor_inputs);
    f("prologue", prologue);
    f("epilogue", epilogue);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The int64 vector 0, 1, ..., length - 1.
struct Iota {
  CAMSHAFT_OP("iota");
  Dim length;

  void fields(FieldVisitor& f) { f("length", length); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
