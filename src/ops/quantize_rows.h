#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// (x, factors?) gives (scales, steps): x [M, K] as 8-bit `steps` [M, K], with an FP32 scale for each row, [M, 1].
///
/// A row is first multiplied by the FP32 `factors` [1, K], and then rotated in blocks, which spreads an outlier over
/// its block: see `rotate`. The steps times the scale come to `1 / block` of the result. A row that is not finite gets
/// a NaN scale and steps of zero.
struct QuantizeRows {
  CAMSHAFT_OP("quantize_rows");
  static constexpr int64_t kLargestBlock = 32, kLongestRow = 1 << 16;
  /// A row's largest magnitude counts as at least this, so that its reciprocal is finite.
  static constexpr float kLeastMagnitude = 0x1p-110F;

  /// int8 or E4M3.
  DType to = DType::i8;
  /// 1, 8, 16 or 32. It divides K.
  int64_t block = 1;

  /// Whether `rotate` first negates this element. It keeps a row's mean from gathering in one element of each block.
  static constexpr bool negates(int64_t index) { return ((index & 3) == 3) != ((index & 12) == 12); }
  /// Multiplies each `block` of rows of `values` by a Hadamard matrix with those columns negated. A row has `width`
  /// elements. Doing it to both operands of a product along its inner axis multiplies the result by `block`.
  static void rotate(std::span<float> values, int64_t block, int64_t width = 1);

  void fields(FieldVisitor& f) {
    f("to", to);
    f("block", block);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
