#include "net.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::test {
namespace {

/// Whether every convolution reads channels that are next to each other in memory, or the graph's input.
bool is_channels_last(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    const Op& op = node.op.is<ops::Fused>() ? node.op.as<ops::Fused>()->anchor : node.op;
    if (!op.is<ops::Conv>()) continue;
    const passes::Strided input = passes::trace(graph, node.inputs[0]);
    if (graph.producer(input.root) != nullptr && input.view.strides.back() != 1) return false;
  }
  return true;
}

TEST(Layout, StaysChannelsLastThroughOtherOps) {
  Net n;
  const X x = n.input({n.dynamic(2), 3, 6, 6}).conv(8, 3).relu();
  const X gate = x.mean({2, 3}).conv(8, 1).apply(Opcode::sigmoid);
  X y = concat({(x * gate).slice(1, 2, 4).conv(4, 3), x.max_pool(1, 1)}, 1);
  y = y.with(ops::Softmax{{1}}).with(ops::Norm{{2, 3}}).pad({0, 1, 0, 0}, {0, 1, 0, 0}, 0.5);
  y = X{&n, ops::take(n.b, y.value, n.constant({4}, {0, 0, 3, 1}, DType::i64).value, 2)};
  const Compiled graph({y.conv(4, 3)});
  EXPECT_TRUE(is_channels_last(graph)) << graph.str();
  EXPECT_EQ(graph.layers().find("copy"), std::string::npos);
}

TEST(Layout, AChannelShuffleIsOneCopy) {
  Net n;
  const X x = n.input({2, 3, 4, 5}).conv(6, 1).reshape({2, 2, 3, 4, 5}).transpose({0, 2, 1, 3, 4});
  const Compiled graph({x.reshape({2, 6, 4, 5}).slice(1, 0, 3).conv(4, 3)});
  EXPECT_TRUE(is_channels_last(graph)) << graph.str();
  EXPECT_EQ(graph.layers(), "conv copy conv");
}

TEST(Layout, PatchesBecomeTokensWithoutACopy) {
  Net n;
  const Dim batch = n.dynamic(2);
  const X patches = n.input({batch, 3, 8, 8}).conv(8, 4, 4, 0) + n.weights({8, 1, 1});
  EXPECT_EQ(layers(patches.reshape({batch, 8, 4}).transpose({0, 2, 1}).layer_norm().linear(8)), "conv> norm> matmul>");
}

TEST(Layout, AGroupNormNeedsNoCopy) {
  Net n;
  const Dim batch = n.dynamic(2);
  const X groups = n.input({batch, 3, 4, 5}).conv(6, 1).reshape({batch, 2, 60}).with(ops::Norm{{2}});
  const Compiled graph({(groups.reshape({batch, 6, 4, 5}) * n.weights({6, 1, 1})).relu().conv(4, 3)});
  EXPECT_TRUE(is_channels_last(graph)) << graph.str();
  EXPECT_EQ(graph.layers(), "conv norm> conv");
}

TEST(Layout, AGroupNormOfSplitChannelsStaysChannelsLast) {
  Net n;
  const Dim batch = n.dynamic(2);
  const X groups = n.input({batch, 3, 4, 5}).conv(6, 1).reshape({batch, 2, 3, 4, 5}).with(ops::Norm{{2, 3, 4}});
  const Compiled graph({(groups.reshape({batch, 6, 4, 5}) * n.weights({6, 1, 1})).relu().conv(4, 3)});
  EXPECT_TRUE(is_channels_last(graph)) << graph.str();
  EXPECT_EQ(graph.layers(), "conv norm> conv");
}

TEST(Layout, HeadsThatAreMergedWithTheBatchAndSplitAgainAreNotCopied) {
  Net n;
  const X stacked = n.input({2, 5, 3, 4, 6}).transpose({2, 0, 3, 1, 4}).reshape({3, 8, 5, 6});
  const auto part = [&](int64_t index) { return stacked.slice(0, index, 1).reshape({2, 4, 5, 6}); };
  EXPECT_EQ(layers(part(0) * part(1) + part(2)), "map");
}

TEST(Layout, RepeatingRowsAndThenColumnsIsOneCopy) {
  Net n;
  const X x = n.input({2, 3, 4, 5}).conv(6, 1);
  const X tall = x.reshape({2, 6, 4, 1, 5}).broadcast({2, 6, 4, 2, 5}).reshape({2, 6, 8, 5});
  const Compiled graph({tall.reshape({2, 6, 8, 5, 1}).broadcast({2, 6, 8, 5, 3}).reshape({2, 6, 8, 15}).conv(4, 3)});
  EXPECT_TRUE(is_channels_last(graph)) << graph.str();
  EXPECT_EQ(graph.layers(), "conv copy conv");
}

TEST(Layout, SequenceFirstLinearLayersKeepTheBatchFirstInMemory) {
  Net n;
  const Dim batch = n.dynamic(2);
  const X x = n.input({batch, 3, 8});
  EXPECT_EQ(layers(x.transpose({1, 0, 2}).linear(8).transpose({1, 0, 2}) + x), "matmul>");
}

TEST(Concats, AGrowingListIsJoinedOnePartAtATime) {
  Net n;
  std::vector<X> features = {n.input({1, 4, 3, 3}).conv(4, 1)};
  for (int i = 0; i < 3; ++i) features.push_back(concat(features, 1).relu().conv(4, 3));
  const Compiled graph({concat(features, 1)});
  for (const Node& node : graph.nodes()) EXPECT_TRUE(!node.op.is<ops::Concat>() || node.inputs.size() == 2);
}

TEST(Concats, HalvesThatLieSideBySideAreNotCopied) {
  for (const int64_t second : {4, 3}) {
    Net n;
    const X x = n.input({3, 8}).linear(8);
    const Compiled graph({concat({x.slice(1, 0, 4), x.slice(1, second, 4), x.softmax()}, 1)});
    EXPECT_EQ(graph.node<ops::Concat>().inputs.size(), second == 4 ? 2U : 3U);
  }
}

TEST(Concats, MathsAfterAJoinFusesIntoItsParts) {
  Net n;
  const Dim batch = n.dynamic(2);
  const X tokens = concat({n.weights({1, 1, 8}).broadcast({batch, 1, 8}), n.input({batch, 4, 8}).linear(8)}, 1);
  EXPECT_EQ(layers(tokens * n.weights({8}) + 1), "matmul> map concat");
}

TEST(Concats, ARollOfTwoAxesCopiesEachElementOnce) {
  Net n;
  const auto roll = [](X x, int64_t axis) { return concat({x.slice(axis, 2, 3), x.slice(axis, 0, 2)}, axis); };
  const X x = n.input({2, 5, 5, 4});
  EXPECT_EQ(layers(roll(roll(x, 1), 2) + x), "map map concat map map concat concat");
}

}  // namespace
}  // namespace camshaft::core::test
