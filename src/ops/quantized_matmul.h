#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// (x, packed, scales, zero points?): x [M, K] by the transpose of weights [N, K], giving [M, N] of x's type.
///  - `packed` is uint8 [N, K * bits / 8]. With 4 bits, step k is in byte k / 2, and an even k has the low half.
///  - `scales` is [N, K / group_size]. It and x are each FP32, FP16 or BF16.
///  - The zero points have the scales' shape, and are uint8 or of the scales' type. Without them each is 2^(bits - 1).
/// A weight is (step - zero point) * scale. A kernel may round it to x's type.
struct QuantizedMatMul {
  CAMSHAFT_OP("quantized_matmul");
  /// 4 or 8.
  int64_t bits = 4;
  /// It divides K, and fills whole bytes.
  int64_t group_size = 32;
  /// If 8 or 16, a kernel may round x to integers of this many bits, with a scale for each group or part of one.
  int64_t activation_bits = 0;

  int64_t default_zero_point() const { return int64_t{1} << (bits - 1); }
  int step(const uint8_t* packed, size_t index) const {
    return bits == 8 ? packed[index] : (packed[index / 2] >> (index % 2 * 4)) & 15;
  }
  /// The weights, as [..., K] of type `dtype`, from (packed, scales, zero points?) with any leading axes.
  Value dequantize(GraphBuilder& b, std::span<const Value> parts, DType dtype) const;

  void fields(FieldVisitor& f) {
    f("bits", bits);
    f("group_size", group_size);
    f("activation_bits", activation_bits);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
