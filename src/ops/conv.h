// Sliding windows over one to three spatial axes. All are channels-last: [N, spatial..., C]. A bias is a separate add.
#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// One entry for each spatial axis. Output position o, tap t reads input position o * stride + t * dilation - before.
struct Window {
  Ints strides, dilations;
  Shape before, after;

  size_t rank() const { return strides.size(); }
  void fields(FieldVisitor& f) {
    f("strides", strides);
    f("dilations", dilations);
    f("before", before);
    f("after", after);
  }
};

/// x [N, spatial..., C] with weights [K, taps..., C / groups], padded with zeros.
struct Conv {
  CAMSHAFT_OP("conv");
  Window window;
  int64_t groups = 1;

  void fields(FieldVisitor& f) {
    window.fields(f);
    f("groups", groups);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// x [N, spatial..., C] with weights [K, taps..., C / groups]. Input position i, tap t adds to output position
/// i * stride + t * dilation - before. `before` and `after` crop the full result; negative amounts add zeros.
struct ConvTranspose {
  CAMSHAFT_OP("conv_transpose");
  Window window;
  int64_t groups = 1;

  void fields(FieldVisitor& f) {
    window.fields(f);
    f("groups", groups);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// Taps outside the input are skipped. `max` passes NaN on, and of no taps gives the type's lowest value (-infinity).
/// `mean` divides by the taps inside the input, and `mean_with_padding` by those inside the padded input.
struct Pool {
  CAMSHAFT_OP("pool");
  enum class Kind : uint8_t { max, mean, mean_with_padding };
  Kind kind = Kind::max;
  Ints taps;
  Window window;
  /// Rounds the number of windows up, dropping a last one that would start past the input.
  bool ceil_mode = false;

  void fields(FieldVisitor& f) {
    f("kind", kind, Kind::mean_with_padding);
    f("taps", taps);
    window.fields(f);
    f("ceil_mode", ceil_mode);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
