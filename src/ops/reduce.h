// Ops along axes. Axes are ascending, reduced axes stay with size 1, and narrow floats accumulate in FP32.
#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// Of no elements, the result is the identity (an infinity for a float min or max, NaN for a float mean).
/// min and max pass NaN on, and are the only kinds for bool.
struct Reduce {
  CAMSHAFT_OP("reduce");
  enum class Kind : uint8_t { sum, mean, product, min, max };
  Kind kind = Kind::sum;
  Ints axes;

  void fields(FieldVisitor& f) {
    f("kind", kind, Kind::max);
    f("axes", axes);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  std::optional<Shape> on_dims(std::span<const DimTensor> in, const Ints& result) const;
};

/// The int64 position of the first, or last, extreme. As in NumPy, a NaN is the extreme in both directions.
struct ArgReduce {
  CAMSHAFT_OP("arg_reduce");
  int64_t axis = 0;
  bool largest = true, last = false;

  void fields(FieldVisitor& f) {
    f("axis", axis);
    f("largest", largest);
    f("last", last);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// A running sum or product.
struct Cumulative {
  CAMSHAFT_OP("cumulative");
  int64_t axis = 0;
  bool exclusive = false, reverse = false, product = false;

  void fields(FieldVisitor& f) {
    f("axis", axis);
    f("exclusive", exclusive);
    f("reverse", reverse);
    f("product", product);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// Gives sorted values and their int64 positions. Ties go to the lower position, and NaN sorts above infinity.
struct TopK {
  CAMSHAFT_OP("top_k");
  int64_t axis = 0;
  Dim k;
  bool largest = true;

  void fields(FieldVisitor& f) {
    f("axis", axis);
    f("k", k);
    f("largest", largest);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

struct Softmax {
  CAMSHAFT_OP("softmax");
  Ints axes;
  bool log = false;

  void fields(FieldVisitor& f) {
    f("axes", axes);
    f("log", log);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// (x - mean) / sqrt(variance + epsilon), or without `center`, x / sqrt(mean(x * x) + epsilon).
/// Scale and shift are ordinary elementwise maths after it.
struct Norm {
  CAMSHAFT_OP("norm");
  Ints axes;
  double epsilon = 1e-5;
  bool center = true;

  void fields(FieldVisitor& f) {
    f("axes", axes);
    f("epsilon", epsilon);
    f("center", center);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
