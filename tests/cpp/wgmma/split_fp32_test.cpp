// True FP32 on tensor cores. The harness allows it a tenth of TF32's error.
#include <gtest/gtest.h>

#include "layers.h"
#include "ops/make.h"

namespace camshaft::core::test {
namespace {

class SplitFp32 : public testing::Test {
 protected:
  SplitFp32() { n.allow_tf32 = false; }

  Layers n{DType::f32};
};

TEST_F(SplitFp32, ResidualAtAnyRowCount) {
  const Dim rows = n.b.symbol("rows", 1);
  const Value y = n.add(n.linear(n.input({rows, 260}), 200), n.input({rows, 200}));
  n.check({n.apply(Opcode::relu, y)}, {{130}, {1}, {64}, {777}});
}

TEST_F(SplitFp32, ManyTilesForEachBlock) {
  const Dim rows = n.b.symbol("rows", 1);
  n.check({n.linear(n.input({rows, 40}), 72)}, {{20001}, {5}});
}

TEST_F(SplitFp32, ShallowDepths) { n.check({n.linear(n.input({1400, 8}), 96), n.linear(n.input({900, 13}), 100)}); }

TEST_F(SplitFp32, BatchedOperandsOfAnySize) {
  const Dim rows = n.b.symbol("rows"), depth = n.b.symbol("depth"), columns = n.b.symbol("columns");
  const Value y = ops::matmul(n.b, n.input({2, 3, rows, depth}), n.input({1, 3, depth, columns}));
  n.check({y}, {{70, 90, 66}, {1, 1, 1}, {5, 0, 9}, {130, 200, 257}});
}

TEST_F(SplitFp32, OperandsAtBothEndsOfTheRange) {
  constexpr std::array kMagnitudes = {3e-38, 1e20, 3.4e38};
  const Value tiny = n.input({300, 128}), large = n.input({300, 128}), largest = n.input({300, 128});
  const auto weights = [&](double most) {
    return n.b.constant(random_tensor(DType::f32, {128, 96}, ++n.seed, -most, most));
  };
  n.b.output("tiny_inputs", ops::matmul(n.b, tiny, weights(1e20)));
  n.b.output("tiny_weights", ops::matmul(n.b, large, weights(3e-38)));
  n.b.output("largest_inputs", ops::matmul(n.b, largest, weights(0.01)));
  const auto input = [&](size_t position, const Ints& shape) {
    return random_tensor(DType::f32, shape, position, -kMagnitudes[position], kMagnitudes[position]);
  };
  check_all_tactics({n.b.finish(), {{}}, input, {{"cuda", "sm_90", "wgmma"}}});
}

TEST_F(SplitFp32, ConvolutionWithAndWithoutAHalo) {
  const Dim batch = n.b.symbol("batch", 1), height = n.b.symbol("height", 1);
  n.check({n.conv(n.input({batch, height, 14, 72}), 80, 3)}, {{2, 14}, {1, 1}, {3, 5}});
}

TEST_F(SplitFp32, StemAndGroups) {
  const Value image = ops::to_channels_last(n.b, n.input({2, 3, 30, 30}));
  n.check({n.conv(image, 32, 7, 2), n.conv(n.input({2, 12, 12, 64}), 64, 3, 1, 8)}, {{}}, "mma_product");
}

TEST_F(SplitFp32, ShortcutMergedIntoTheSum) {
  const Value shortcut = n.conv(n.input({2, 20, 20, 48}), 128, 1, 2);
  n.check({n.apply(Opcode::relu, n.add(shortcut, n.conv(n.input({2, 10, 10, 64}), 128, 1)))});
}

}  // namespace
}  // namespace camshaft::core::test
