#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/cuda/cuda.h"
#include "backends/cuda/target.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/chains.h"
#include "fused/layers.h"

namespace camshaft::core::test {
namespace {

/// On Hopper the family is offered only where it can beat wgmma, so these tests turn that off.
class MmaProduct : public testing::Test {
 protected:
  void SetUp() override {
    if (!was_forced_) setenv("CAMSHAFT_CUDA_PORTABLE", "1", 1);
  }
  void TearDown() override {
    if (!was_forced_) unsetenv("CAMSHAFT_CUDA_PORTABLE");
  }

 private:
  bool was_forced_ = cuda::is_portable_forced();
};

TEST_F(MmaProduct, RaggedLinearLayerWithResidual) {
  Layers g(DType::f16);
  const Dim rows = g.b.symbol("rows", 1);
  const Value y = g.add_bias(ops::matmul(g.b, g.input({2, rows, 328}), g.weights({328, 200}, 0.2)));
  g.check(g.add(ops::apply(g.b, Opcode::gelu, {y}), g.input({2, rows, 200})), "mma_product", {{8}, {1}, {150}});
}

TEST_F(MmaProduct, LargeTiles) {
  Layers g(DType::bf16);
  const Value x = g.input({g.b.symbol("rows", 1), 56});
  g.check(ops::matmul(g.b, x, g.weights({56, 512})), "mma_product", {{3000}, {129}});
}

// With little shared memory, such tiles leave in several rounds.
TEST_F(MmaProduct, LargestTilesWithResidual) {
  Layers g(DType::f16);
  const Dim rows = g.b.symbol("rows", 1);
  const Value y = g.add_bias(ops::matmul(g.b, g.input({rows, 104}), g.weights({104, 1000})));
  g.check(g.add(y, g.input({rows, 1000})), "mma_product", {{4200}, {70}});
}

TEST_F(MmaProduct, Fp8) {
  Layers g(DType::f8e4m3);
  const Value hidden = ops::cast(g.b, g.conv(g.input({1, 9, 9, 48}), 64, {3, 3}, same_window(3), 4), DType::f8e4m3);
  g.check(ops::cast(g.b, ops::matmul(g.b, hidden, g.weights({64, 40})), DType::f16), "mma_product");
}

TEST_F(MmaProduct, OddSizes) {
  Layers g(DType::f16);
  g.check(g.add_bias(ops::matmul(g.b, g.input({37, 45}), g.weights({45, 19}))), "mma_product");
}

TEST_F(MmaProduct, BatchesOfTwoActivations) {
  Layers g(DType::f16);
  const Value keys = ops::transpose(g.b, g.input({2, 1, 40, 72}), {0, 1, 3, 2});
  const Value scores = ops::matmul(g.b, g.input({2, 3, 50, 72}), keys);
  g.check(ops::matmul(g.b, scores, g.input({1, 3, 40, 88})), "mma_product");
}

TEST_F(MmaProduct, Tf32WithTransposedLeftOperand) {
  Layers g(DType::f32);
  const Value y = ops::matmul(g.b, ops::transpose(g.b, g.input({70, 33}), {1, 0}), g.input({70, 50}));
  Case test = g.finish(y, "mma_product");
  test.allow_tf32 = true;
  check_all_tactics(test);
}

TEST_F(MmaProduct, Tf32Convolution) {
  Layers g(DType::f32);
  Case test = g.finish(g.add_bias(g.conv(g.input({2, 9, 9, 20}), 36, {3, 3}, same_window(3))), "mma_product");
  test.allow_tf32 = true;
  check_all_tactics(test);
}

TEST_F(MmaProduct, StridedDilatedConvolutionOfDynamicSize) {
  Layers g(DType::f16);
  const Value x = g.input({2, g.b.symbol("rows", 5), g.b.symbol("columns", 3), 24});
  g.check(g.relu6(g.add_bias(g.conv(x, 40, {3, 2}, {{2, 1}, {2, 1}, {0, 2}, {3, 1}}))), "mma_product",
          {{15, 12}, {5, 3}});
}

TEST_F(MmaProduct, ChannelsFirstImage) {
  Layers g(DType::f16);
  const Value x = ops::to_channels_last(g.b, g.input({2, 3, 21, 21}));
  g.check(g.conv(x, 32, {3, 3}, same_window(3, 2)), "mma_product");
}

TEST_F(MmaProduct, GroupedConvolutions) {
  Layers g(DType::f16);
  const Value narrow = g.conv(g.input({1, 10, 10, 64}), 96, {3, 3}, same_window(3), 16);
  g.check(g.add_bias(g.conv(narrow, 80, {3, 3}, same_window(3), 2)), "mma_product");
}

TEST_F(MmaProduct, ChannelsInShortPieces) {
  Layers g(DType::f16);
  g.check(g.pointwise(g.conv(g.input({1, 9, 9, 58}), 116, {3, 3}, same_window(3)), 30), "mma_product");
}

TEST_F(MmaProduct, GatedInput) {
  Layers g(DType::f16);
  const Dim batch = g.b.symbol("batch", 1);
  const Value gate = g.input({batch, 1, 1, 200});
  const Value gated = ops::apply(g.b, Opcode::mul, {gate, g.input({batch, 7, 9, 200})});
  g.check(g.add_bias(g.pointwise(gated, 72)), "mma_product", {{40}, {1}});
}

TEST(Chains, StoreAQuotientForTheOverflowGuard) {
  if (cuda::is_portable_forced()) GTEST_SKIP() << "CAMSHAFT_CUDA_PORTABLE would override the chip";
  const auto chains_with = [](bool has_constant_divisor) {
    Layers g(DType::f16);
    const Value divisor = has_constant_divisor ? g.weights({64}) : g.input({1, 4, 4, 64});
    g.b.output("y", g.pointwise(ops::apply(g.b, Opcode::div, {g.input({1, 4, 4, 64}), divisor}), 32));
    const Model model{g.b.finish(), Precision::fp32, {"fold_scales"}};
    const Program program = lower_for(model, *cuda::make_compile_only_backend(86));
    return find_chains(program, 2, [](const Problem&) { return true; }).size();
  };
  EXPECT_EQ(chains_with(true), 1U);
  EXPECT_EQ(chains_with(false), 0U);
}

TEST_F(MmaProduct, ActivationBeforeStridedConvolution) {
  Layers g(DType::bf16);
  const Value x = g.relu6(g.scale_and_shift(g.input({1, 11, 11, 328})));
  g.check(g.conv(x, 64, {1, 1}, same_window(1, 2)), "mma_product");
}

TEST_F(MmaProduct, EightBitConvolution) {
  Layers g(DType::i8);
  Case test = g.finish(g.conv(g.input({1, 9, 9, 48}, DType::u8), 24, {3, 3}, same_window(3)), "mma_product");
  test.input = [](size_t, const Ints& shape) { return random_tensor(DType::u8, shape, 5, 0, 256); };
  check_all_tactics(test);
}

}  // namespace
}  // namespace camshaft::core::test
