#include <gtest/gtest.h>

#include "layers.h"
#include "ops/make.h"

namespace camshaft::core::test {
namespace {

TEST(WgmmaMatMul, ResidualAtAnyRowCount) {
  Layers n;
  const Dim rows = n.b.symbol("rows", 1);
  const Value y = n.add(n.linear(n.input({rows, 520}), 200), n.input({rows, 200}));
  n.check({n.apply(Opcode::relu, y)}, {{130}, {1}, {64}, {777}});
}

// The blocks of a persistent kernel go round their rings and take several tiles each.
TEST(WgmmaMatMul, ManyTilesForEachBlock) {
  Layers n;
  const Dim rows = n.b.symbol("rows", 1);
  const Value y = n.add(n.linear(n.input({rows, 72}), 136), n.input({rows, 136}));
  n.check({n.apply(Opcode::relu, y)}, {{36001}, {5}});
}

// The tiles go in bands, of which the last is narrower.
TEST(WgmmaMatMul, WeightsTooLargeForL2) {
  Layers n;
  n.check({n.linear(n.input({n.b.symbol("rows", 1), 512}), 11000)}, {{40}, {270}});
}

TEST(WgmmaMatMul, BrainFloatWithGelu) {
  Layers n(DType::bf16);
  n.check({n.apply(Opcode::gelu, n.linear(n.input({3, 50, 192}), 384))});
}

TEST(WgmmaMatMul, TensorFloat) {
  Layers n(DType::f32);
  n.check({n.add(n.linear(n.input({150, 100}), 72), n.input({150, 72}))});
}

TEST(WgmmaMatMul, OddSizes) {
  Layers n;
  n.check({n.add(n.linear(n.input({67, 131}), 45), n.input({67, 45}))});
}

TEST(WgmmaMatMul, ShallowDepths) {
  Layers n;
  n.check({n.linear(n.input({300, 16}), 96), n.linear(n.input({300, 24}), 144)});
}

TEST(WgmmaMatMul, RowAndGeneralOperands) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  Value y = n.add(n.linear(n.input({batch, 37, 128}), 80), n.constant({37, 80}));
  y = ops::apply(n.b, Opcode::mul, {y, n.input({batch, 37, 1})});
  y = n.add(y, ops::transpose(n.b, n.input({batch, 80, 37}), {0, 2, 1}));
  n.check({n.add(y, n.input({80}))}, {{4}, {1}});
}

TEST(WgmmaMatMul, WideOutput) {
  Layers n;
  n.check({ops::cast(n.b, n.linear(n.input({9, 512}), 1000), DType::f32)});
}

TEST(WgmmaMatMul, RowsAlongTransposedAxes) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  n.check({n.linear(ops::transpose(n.b, n.input({batch, 29, 128}), {1, 0, 2}), 128)}, {{7}, {1}});
}

TEST(WgmmaMatMul, TransposedInput) {
  Layers n;
  n.check({n.linear(ops::transpose(n.b, n.input({96, 100}), {1, 0}), 64)});
}

TEST(WgmmaMatMul, BatchedOperandsOfAnySize) {
  Layers n;
  const Dim rows = n.b.symbol("rows"), depth = n.b.symbol("depth"), columns = n.b.symbol("columns");
  const Value y = ops::matmul(n.b, n.input({2, 3, rows, depth}), n.input({1, 3, depth, columns}));
  n.check({y}, {{70, 90, 66}, {1, 1, 1}, {5, 0, 9}, {130, 200, 257}});
}

TEST(WgmmaMatMul, BatchedAndAligned) {
  Layers n;
  const Value x = n.input({5, 70, 64});
  const Value scores = ops::matmul(n.b, x, ops::transpose(n.b, n.input({5, 72, 64}), {0, 2, 1}));
  n.check({n.add(scores, n.input({5, 70, 72})), ops::matmul(n.b, x, n.constant({5, 64, 40}, 64))});
}

TEST(WgmmaMatMul, TwoLayersWithoutStoringTheMiddle) {
  Layers n;
  const Dim rows = n.b.symbol("rows", 1);
  const Value x = n.input({rows, 96});
  n.check({n.add(n.linear(n.apply(Opcode::gelu, n.linear(x, 384)), 96), x)}, {{900}, {3}});
}

}  // namespace
}  // namespace camshaft::core::test
