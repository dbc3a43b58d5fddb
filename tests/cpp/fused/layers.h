// Small graphs of one layer or a few, for the fast GPU kernels.
#pragma once

#include <string>

#include "ops/conv.h"
#include "ops/make.h"
#include "support/harness.h"

namespace camshaft::core::test {

/// A graph under construction, whose inputs and weights have one type.
class Layers {
 public:
  explicit Layers(DType dtype) : dtype_(dtype) {}

  Value input(const Shape& shape) { return input(shape, dtype_); }
  Value input(const Shape& shape, DType dtype);
  /// Uniform in [-bound, bound).
  Value weights(const Ints& shape, double bound = 1);

  Value add(Value x, Value y) { return ops::apply(b, Opcode::add, {x, y}); }
  Value add_bias(Value x);
  Value scale_and_shift(Value x);
  Value relu6(Value x);
  /// With weights that keep the result's magnitude near the input's.
  Value conv(Value x, int64_t channels, const Ints& taps, const ops::Window& window, int64_t groups = 1);
  Value pointwise(Value x, int64_t channels);

  /// The case whose one output is `y`, and which every GPU with tensor cores runs on `implementation`.
  Case finish(Value y, const std::string& implementation, std::vector<Ints> symbols = {{}});
  void check(Value y, const std::string& implementation, std::vector<Ints> symbols = {{}}) {
    check_all_tactics(finish(y, implementation, std::move(symbols)));
  }

  GraphBuilder b;

 private:
  DType dtype_;
  uint64_t count_ = 0;
};

/// Two spatial axes, padded so that stride 1 keeps the size.
ops::Window same_window(int64_t taps, int64_t stride = 1, int64_t dilation = 1);

}  // namespace camshaft::core::test
