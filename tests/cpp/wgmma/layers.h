// Small graphs of products, for running through every wgmma tactic.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"
#include "ops/conv.h"
#include "support/harness.h"

namespace camshaft::core::test {

struct Layers {
  explicit Layers(DType element = DType::f16) : dtype(element) {}

  Value input(const Shape& shape) { return input(shape, dtype); }
  Value input(const Shape& shape, DType type);
  /// Scaled so that a sum over `depth` of them keeps its input's size.
  Value constant(const Ints& shape, int64_t depth = 1);
  Value add(Value x, Value y);
  Value apply(Opcode opcode, Value x);
  /// In FP32 between two casts, as the precision pass leaves it.
  Value add_bias(Value x);
  /// With a bias.
  Value linear(Value x, int64_t columns);
  /// With a bias.
  Value conv(Value x, int64_t columns, const Ints& taps, const ops::Window& window, int64_t groups = 1);
  /// A square window, padded by half of it.
  Value conv(Value x, int64_t columns, int64_t taps, int64_t stride = 1, int64_t groups = 1);

  /// Runs every tactic at each set of symbol values. `implementation` must be among them on Hopper.
  void check(const Values& outputs, const std::vector<Ints>& symbols = {{}},
             const std::string& implementation = "wgmma");

  GraphBuilder b;
  DType dtype;
  /// Whether FP32 layers may round their operands.
  bool allow_tf32 = true;
  uint64_t seed = 0;
};

}  // namespace camshaft::core::test
