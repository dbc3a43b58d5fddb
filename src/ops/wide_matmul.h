#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// A `MatMul` that no choice of precision narrows or quantises, such as a Fourier transform, whose weak frequencies
/// would drown in the rounding of the strong ones.
struct WideMatMul {
  CAMSHAFT_OP("wide_matmul");

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
