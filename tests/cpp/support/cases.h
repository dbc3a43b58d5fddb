// What the op tests share. Each test makes a graph, and the harness runs it on every back end and tactic.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "ops/make.h"
#include "support/harness.h"

namespace camshaft::core::test {

constexpr double kInfinity = std::numeric_limits<double>::infinity(), kNaN = std::numeric_limits<double>::quiet_NaN();

class OpTest : public testing::Test {
 protected:
  /// A graph input, uniform in [low, high).
  Value input(DType dtype, const Shape& shape, double low = -1, double high = 1);
  /// A graph input that goes round `values`, each `repeat` times.
  Value cycling(DType dtype, const Shape& shape, const std::vector<double>& values, int64_t repeat = 1);
  Value weights(DType dtype, const Ints& shape, double low = -1, double high = 1);
  /// An input with its axes reversed in memory, each with gaps, and the first running backwards.
  Value scattered(DType dtype, const Shape& shape, double low = -1, double high = 1);
  /// relu(x + bias + residual), as a bias along the last axis and a residual follow many layers.
  Value with_epilogue(Value x);

  void output(Value value);
  void output(const Op& op, const Values& inputs);
  /// Runs the graph with each set of values for its symbols. `expects` is as in `Case`.
  void check(const std::vector<Ints>& symbols = {{}}, const decltype(Case::expects)& expects = {});

  GraphBuilder b;

 private:
  Value add_input(const Type& type, std::function<Tensor(const Ints&)> fill);

  std::vector<std::function<Tensor(const Ints&)>> fills_;
  uint64_t seed_ = 0;
  int outputs_ = 0;
};

}  // namespace camshaft::core::test
