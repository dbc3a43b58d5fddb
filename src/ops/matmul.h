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
///
/// Each batch has L keys, which is Sk unless there are `key_lengths`. Query i stands at position i + L - Sq if it is
/// causal, and otherwise at i + Sk - Sq.
struct Attention {
  CAMSHAFT_OP("attention");
  double scale = 1;
  /// A query sees the keys up to its position. An infinite or NaN value of a later key may or may not make it NaN.
  bool causal = false;
  /// A row whose scores are all -infinity gives zeros rather than NaN.
  bool zero_masked_rows = false;
  /// So does a row whose weights are NaN for any other reason. It needs `zero_masked_rows`.
  bool zero_nan_rows = false;
  /// A bias of at most this replaces its score, whatever that is, rather than being added to it.
  double mask_level = kUnset;
  /// The last input, after any bias, is int32 and fits [B,1,1,1]. It gives L, which is clamped to [0, Sk]. Keys, values
  /// and bias past L have no effect, whatever they hold.
  bool key_lengths = false;
  /// If positive, a query sees only the keys that are fewer than this many positions from its own. An infinite or NaN
  /// value of another key below L may or may not make it NaN.
  int64_t window = 0;
  /// If positive, a scaled product x becomes softcap * tanh(x / softcap) before the bias is added.
  double softcap = 0;

  bool has_bias(size_t input_count) const { return input_count > (key_lengths ? 4U : 3U); }
  /// Whether it has no lengths, window or softcap.
  bool is_plain() const { return !key_lengths && window == 0 && softcap == 0; }
  bool has_mask_level() const { return is_set(mask_level); }
  void fields(FieldVisitor& f);
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
