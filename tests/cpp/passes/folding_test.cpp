#include <cmath>

#include "net.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

namespace camshaft::core::test {
namespace {

int64_t constant_elements(const Graph& graph) {
  int64_t total = 0;
  for (const Node& node : graph.nodes()) total += node.op.is<Constant>() ? node.op.as<Constant>()->tensor.size() : 0;
  return total;
}

TEST(Folding, ComputesLargeConstantsButNoBroadcasts) {
  Net n;
  const X weights = n.weights({64, 64}).apply(Opcode::tanh) * n.weights({64});
  EXPECT_EQ(layers(n.input({2, 64}).matmul(weights)), "matmul");
  Net wide;
  const X column = wide.weights({2048, 1});
  const X outer = (column * wide.weights({1, 2048})).broadcast({2, 2048, 2048});
  EXPECT_LE(constant_elements(compile(wide.finish({wide.input({2, 2048, 2048}) + outer}))), 4096);
}

TEST(Folding, TiedWeightsStayTied) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    Net n;
    const X table = n.weights({100, 64});
    const X embedded{&n, ops::take(n.b, table.value, n.input({3}, DType::i64, 0, 100).value, 0)};
    EXPECT_LE(constant_elements(Compiled({embedded.matmul(table.transpose({1, 0})) * 0.125}, {precision})), 6400);
  }
}

TEST(Simplify, RemovesMathsThatChangesNothing) {
  Net n;
  const X x = n.input({2, 3});
  const X same = (x * n.constant({3}, {1, 1, 1}) + 0).apply(Opcode::pow, 1).cast(DType::f64).cast(DType::f32);
  EXPECT_EQ(layers(concat({same, x.relu()}, 0).slice(0, 0, 2).softmax()), "softmax");
}

TEST(Simplify, RemovesAPoolOfOneTap) {
  Net n;
  EXPECT_EQ(layers(n.input({1, 4, 6, 6}).conv(4, 3).max_pool(1, 1).relu()), "conv>");
}

TEST(Simplify, KeepsCastsThatRoundAndProductsThatMakeNaN) {
  Net n;
  const X x = n.input(tensor_of_doubles(DType::f32, {3}, std::vector<double>{1.0003, INFINITY, 2.5}));
  EXPECT_EQ(Compiled({x.cast(DType::f16).cast(DType::f32), x * 0, x.cast(DType::i64).cast(DType::f32)}).layers(),
            "map map map");
}

TEST(FoldScales, LeavesABatchNormAsABias) {
  Net n;
  const Compiled graph({n.input({2, 16, 5, 5}).conv(16, 3, 1, 1, 2).batch_norm().batch_norm()});
  EXPECT_EQ(graph.layers(), "conv>");
  EXPECT_EQ(graph.node<ops::Conv>().op.as<ops::Fused>()->epilogue.code().size(), 3U);
}

TEST(FoldScales, TakesALayerScaleButNotARowScale) {
  Net n;
  const X x = n.input({40, 40});
  const X by_column = x.linear(40) * n.weights({40});
  EXPECT_EQ(Compiled({by_column}).node<ops::MatMul>().inputs.size(), 3U);
  Net m;
  const X by_row = m.input({40, 40}).linear(40) * m.weights({40, 1});
  EXPECT_EQ(Compiled({by_row}).node<ops::MatMul>().inputs.size(), 4U);
}

TEST(FoldScales, LeavesAProductThatIsAlsoReadUnscaled) {
  Net n;
  const X y = n.input({1, 4, 5, 5}).conv(4, 3);
  EXPECT_EQ(Compiled({y.batch_norm(), y}).layers(), "conv map");
}

TEST(FoldScales, LeavesAScaleThatWouldTakeWeightsOutOfHalfPrecision) {
  Net n;
  const X y = n.input({3, 8}).linear(8) * n.weights({8}, 1e-6, 2e-6);
  const Compiled graph({y}, {Precision::fp16});
  EXPECT_EQ(graph.type(graph.node<ops::MatMul>().inputs[1]).dtype, DType::f16);
}

TEST(FoldScales, LeavesADivisionByZero) {
  Net n;
  EXPECT_EQ(layers(n.input({3, 4}).linear(2, false) / n.constant({2}, {0, 2})), "matmul>");
}

TEST(FoldPads, JoinsAConvolutionOnlyWhenItAddsZerosAroundTheImage) {
  const auto padded = [](const Shape& after, double fill) {
    Net n;
    return layers(n.input({1, 2, 4, 4}).pad({0, 0, 0, 0}, after, fill).conv(3, 3, 2, 0));
  };
  EXPECT_EQ(padded({0, 0, 1, 1}, 0), "conv");
  EXPECT_NE(padded({0, 0, 1, 1}, 1), "conv");
  EXPECT_NE(padded({0, 1, 1, 1}, 0), "conv");
}

TEST(FoldPads, JoinsMaxPoolingOnlyWhenThePaddingNeverWins) {
  const auto padded = [](bool relu, int64_t amount, double fill) {
    Net n;
    const X x = n.input({1, 2, 4, 4});
    return layers((relu ? x.relu() : x).pad({0, 0, amount, 1}, {0, 0, 1, 1}, fill).max_pool(2, 2));
  };
  EXPECT_EQ(padded(false, 1, -INFINITY), "pool");
  EXPECT_EQ(padded(true, 1, 0), "map pool");
  EXPECT_NE(padded(true, 2, 0), "map pool");
  EXPECT_NE(padded(false, 1, 0), "pool");
}

TEST(FoldPads, CountsZerosInAMean) {
  Net n;
  const ops::Pool mean{ops::Pool::Kind::mean, {3, 3}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  EXPECT_EQ(layers(n.input({1, 2, 4, 4}).pad({0, 0, 1, 1}, {0, 0, 1, 1}).channels_first(mean)), "pool");
}

TEST(MergeProjections, JoinsSiblingsWithAndWithoutBiases) {
  Net n;
  const X x = n.input({n.dynamic(2), 3, 40});
  const X transposed = x.matmul(n.weights({32, 40}).transpose({1, 0}));
  const Compiled graph({x.linear(8).softmax(), x.linear(16, false).softmax(), transposed.softmax()});
  EXPECT_EQ(graph.layers(), "matmul> softmax softmax softmax");
}

TEST(MergeProjections, LeavesAGateToItsEpilogues) {
  Net n;
  const X x = n.input({3, 8});
  const X gate = x.linear(16).apply(Opcode::silu);
  EXPECT_EQ(layers(gate * x.linear(16)), "matmul> matmul>");
}

}  // namespace
}  // namespace camshaft::core::test
