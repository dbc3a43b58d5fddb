#include "net.h"
#include "ops/conv.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "passes/fusion/groups.h"

namespace camshaft::core::test {
namespace {

TEST(Fusion, ALinearLayerTakesItsBiasResidualAndActivationAcrossReshapes) {
  Net n;
  const X x = n.input({n.dynamic(2), n.dynamic(3), 8});
  const Compiled graph({(x.linear(8) + x).relu()});
  EXPECT_EQ(graph.layers(), "matmul>");
  EXPECT_EQ(graph.type(graph.node<ops::MatMul>().outputs[0]).rank(), 2U);
}

TEST(Fusion, AClipKeepsItsUpperBound) {
  Net n;
  const X x = n.input(tensor_of_doubles(DType::f32, {2, 3}, std::vector<double>{1, 2, 3, -1, -2, -3}));
  const X product = x.matmul(n.constant({3, 4}, std::vector<double>(12, 2))) + n.constant({4}, {0, 0, 0, 0});
  const Compiled graph({product.apply(Opcode::max, 0).apply(Opcode::min, 6)});
  EXPECT_EQ(to_doubles(run_reference(graph, n.inputs())[0]), (std::vector<double>{6, 6, 6, 6, 0, 0, 0, 0}));
}

TEST(Fusion, AValueReadTwiceInOneGroupIsFused) {
  Net n;
  const X y = n.input({2, 4, 5, 5}).conv(4, 3);
  EXPECT_EQ(layers(y * (y + 3).relu() / 6), "conv>");
}

TEST(Fusion, WorkIsNotRepeatedForSeveralReadersOrABroadcast) {
  Net shared;
  const X y = shared.input({4, 8}).apply(Opcode::exp);
  EXPECT_EQ(Compiled({y + 1, y * 2}).layers(), "map map map");
  Net n;
  const X row = n.input({1, 8}).apply(Opcode::exp);
  EXPECT_EQ(layers(n.input({4, 8}) + row.broadcast({4, 8}).apply(Opcode::sin)), "map map");
}

TEST(Fusion, RowOpsTakeAPrologueUnlessAProductCanHaveIt) {
  Net n;
  const X x = n.input({3, 8});
  const X y = (x + n.input({3, 8})).layer_norm();
  EXPECT_EQ(layers((y.linear(8) + y).layer_norm()), "<norm> matmul> norm>");
}

TEST(Fusion, MathsReachesItsReaderAcrossViews) {
  Net n;
  const X scaled = n.input({2, 5, 8}) * n.input({2, 1, 8});
  EXPECT_EQ(layers(scaled.reshape({2, 5, 2, 4}).mean({2})), "<reduce");
  Net m;
  const X turned = (m.input({6, 4, 4}) * 3).transpose({0, 2, 1});
  EXPECT_EQ(layers((m.input({6, 4, 4}) * 2 + turned).reshape({2, 3, 4, 4}) + m.input({2, 1, 4, 4})), "map");
}

TEST(Fusion, MergedBatchAxesCostNoCopy) {
  Net n;
  const X heads = n.input({2, 5, 3, 4}).transpose({0, 2, 1, 3}).reshape({6, 5, 4});
  const X tiled = n.weights({1, 3, 7, 4}).broadcast({2, 3, 7, 4}).reshape({6, 7, 4});
  EXPECT_EQ(layers(heads.matmul(tiled.transpose({0, 2, 1}))), "matmul");
}

TEST(Fusion, APrologueMayBeAnOuterProduct) {
  Net n;
  const X column = n.input({3, 1});
  EXPECT_EQ(layers((column * n.input({1, 5})).softmax()), "<softmax");
}

TEST(Fusion, AShortcutKeepsItsBiasAndComesJustBeforeTheConvolutionThatAddsIt) {
  Net n;
  const X x = n.input({1, 4, 6, 6});
  const X shortcut = x.conv(8, 1).batch_norm();
  const X main = x.conv(2, 1).batch_norm().relu().conv(2, 3).batch_norm().relu().conv(8, 1).batch_norm();
  const Compiled graph({(main + shortcut).relu()});
  ASSERT_EQ(graph.layers(), "conv> conv> conv> conv>");
  std::vector<const Node*> convs;
  for (const Node& node : graph.nodes()) {
    if (node.op.is<ops::Fused>()) convs.push_back(&node);
  }
  EXPECT_EQ(convs[2]->inputs.size(), 3U);
  EXPECT_EQ(convs[3]->inputs[0], convs[1]->outputs[0]);
  EXPECT_EQ(convs[3]->inputs.back(), convs[2]->outputs[0]);
}

TEST(Fusion, AMapMakesTheCopyThatAReshapeNeeds) {
  Net n;
  const X x = n.input({4, 6});
  EXPECT_EQ(layers(x.transpose({1, 0}).reshape({24}).relu()), "map");
}

TEST(Fusion, ExpressionsAreBounded) {
  Net n;
  X x = n.input({4});
  for (int i = 0; i < 100; ++i) x = (x + n.input({4})).apply(Opcode::sin);
  const Compiled graph({x});
  EXPECT_LE(graph.nodes().size(), 20U);
  for (const Node& node : graph.nodes()) EXPECT_LE(node.inputs.size(), passes::kMostOperands);
}

TEST(Fusion, ALayerIsNamedAfterItsAnchorFirst) {
  Net n;
  n.b.set_origin({"conv"});
  X x = n.input({1, 4, 5, 5}).conv(4, 3);
  n.b.set_origin({"norm"});
  x = x.batch_norm();
  n.b.set_origin({"relu"});
  EXPECT_EQ(Compiled({x.relu()}).node<ops::Conv>().origin, (Origin{"conv", "norm", "relu"}));
}

TEST(Fusion, CompositesThatTheDeviceLacksAreDecomposed) {
  Net n;
  const X q = n.input({1, 2, 3, 4});
  const Graph graph = n.finish({q.with(ops::Attention{0.5}, {q, q})});
  const Graph parts = passes::fuse(graph, {}, [](const Op&, std::span<const Type>) { return false; });
  EXPECT_EQ(layers(parts).find("attention"), std::string::npos);
  EXPECT_LT(difference(run_reference(parts, n.inputs())[0], run_reference(graph, n.inputs())[0]), 1e-6);
}

TEST(Pipeline, ReachesIntoBranches) {
  Net n, branch;
  branch.b = n.b.subgraph();
  const auto body = std::make_shared<Graph>(branch.finish({branch.input({2, 3, 8}).linear(8).relu()}));
  const X x = n.input({2, 3, 8});
  const X y = n.input({}, DType::boolean).with(ops::If{body, body, {n.b.type(x.value)}, {}}, {x});
  const Compiled graph({y}, {.precision = Precision::fp16});
  EXPECT_EQ(layers(*graph.op<ops::If>().then_branch), "map matmul>");
  EXPECT_EQ(layers(*graph.op<ops::If>().else_branch), "map matmul>");
}

TEST(Pipeline, KeepsSizesReadFromDataBeforeTheirReaders) {
  Net n;
  const X x = n.input({6});
  const X found{&n, ops::non_zero(n.b, x.relu().value)};
  const X counted{&n, ops::iota(n.b, found.shape()[1])};
  EXPECT_NE(Compiled({counted + 1, found}).layers().find("read_dim iota"), std::string::npos);
}

TEST(Pipeline, APassCanBeTurnedOffAndAnUnknownNameIsAnError) {
  Net n;
  const X y = n.input({2, 8}).linear(8).relu();
  EXPECT_EQ(layers(y, {.disabled = {"fuse_elementwise"}}), "matmul map map");
  try {
    passes::optimize(n.b.finish(), {.disabled = {"fusion"}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("\"fusion\""), std::string::npos);
    EXPECT_NE(std::string(error.what()).find("fuse_elementwise"), std::string::npos);
  }
}

TEST(Pipeline, LongChainsNeedNoDeepRecursion) {
  Net n;
  X x = n.input({2, 2});
  for (int i = 0; i < 5000; ++i) x = (x + 1).transpose({1, 0}).slice(0, 1, 2, -1);
  EXPECT_LE(compile(n.finish({x}), {.precision = Precision::fp16}).nodes().size(), 15000U);
}

}  // namespace
}  // namespace camshaft::core::test
