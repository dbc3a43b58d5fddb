#pragma once

#include "ir/op.h"
#include "ir/unset.h"

namespace camshaft::core::ops {

/// The result type of a matrix product or convolution: int32 for 8-bit integers of either sign, FP32 for 8-bit floats,
/// else the operands' one type.
DType product_type(DType a, DType b);

/// [..., M, K] by [..., K, N], of one rank. Each batch size is the result's or the literal 1.
struct MatMul {
  CAMSHAFT_OP("matmul");

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// softmax(scale * q k^T + bias) v, for q [B,H,Sq,D], k [B,G,Sk,D], v [B,G,Sk,Dv], giving [B,H,Sq,Dv].
/// G divides H, and head h uses group h / (H / G). The optional fourth input, a float bias of any width, fits
/// [B,H,Sq,Sk] and may hold -infinity.
struct Attention {
  CAMSHAFT_OP("attention");
  double scale = 1;
  /// Query i sees the keys up to i + Sk - Sq. An infinite or NaN value of a later key may or may not make it NaN.
  bool causal = false;
  /// A row whose scores are all -infinity gives zeros rather than NaN.
  bool zero_masked_rows = false;
  /// So does a row whose weights are NaN for any other reason. It needs `zero_masked_rows`.
  bool zero_nan_rows = false;
  /// A bias of at most this replaces its score, whatever that is, rather than being added to it.
  double mask_level = kUnset;

  bool has_mask_level() const { return is_set(mask_level); }
  void fields(FieldVisitor& f);
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
