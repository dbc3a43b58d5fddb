#include "net.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace camshaft::core::test {
namespace {

using ops::kIndexed;

X range(Net& n, const Dim& length) { return {&n, ops::iota(n.b, length)}; }
X positions(Net& n, const Ints& shape, const std::vector<double>& values) {
  return n.constant(shape, values, DType::i64);
}

TEST(Slices, AScatterWithIndicesBuiltFromRangesIsAnAssignment) {
  Net n;
  const Dim batch = n.dynamic(3);
  const X x = n.input({batch, 7, 2}), updates = n.input({batch, 3, 2});
  const X rows = range(n, batch).reshape({batch, 1, 1}).broadcast({batch, 3, 1});
  const X columns = (range(n, 3) * -2 + 5).reshape({1, 3, 1}).broadcast({batch, 3, 1});
  const X indices = concat({rows, columns}, 2);
  const ops::Scatter scatter{{kIndexed, kIndexed, 2}};
  const Compiled graph({x.with(scatter, {updates, indices.slice(2, 0, 1), indices.slice(2, 1, 1)})});
  EXPECT_EQ(graph.layers(), "assign");
  EXPECT_EQ(graph.op<ops::Assign>().starts, (Shape{0, 5, 0}));
  EXPECT_EQ(graph.op<ops::Assign>().steps, (Shape{1, -2, 1}));
}

TEST(Slices, OnlyEvenlySpacedDistinctIndicesOnOneSideOfZeroAreASlice) {
  const auto scattered = [](const std::vector<double>& indices, ops::Scatter::Combine combine = {}) {
    Net n;
    const X x = n.input({6});
    return layers(x.with(ops::Scatter{{kIndexed}, combine}, {n.input({3}), positions(n, {3}, indices)}));
  };
  EXPECT_EQ(scattered({-5, -3, -1}), "assign");
  EXPECT_EQ(scattered({0, 1, 2}, ops::Scatter::Combine::add), "map assign");
  EXPECT_EQ(scattered({0, 1, 3}), "scatter");
  EXPECT_EQ(scattered({2, 2, 2}, ops::Scatter::Combine::add), "scatter");
  EXPECT_EQ(scattered({-1, 0, 1}), "scatter");
}

TEST(Slices, ADiagonalIsNotASlice) {
  Net n;
  const X x = n.input({3, 3});
  EXPECT_EQ(layers(x.with(ops::Scatter{{kIndexed, kIndexed}}, {n.input({3}), range(n, 3), range(n, 3)})), "scatter");
}

TEST(Slices, NestedAssignmentsThroughTransposesAreOne) {
  Net n;
  const auto put = [&](X x, X value, const Ints& order, const std::vector<double>& indices) {
    const X rows = positions(n, {std::ssize(indices), 1}, indices);
    return x.transpose(order).with(ops::Scatter{{kIndexed, 1}}, {value.transpose(order), rows}).transpose(order);
  };
  const X x = n.input({5, 6});
  const X inner = put(x.slice(0, 1, 2, 2), n.input({2, 3}), {1, 0}, {0, 2, 4});
  EXPECT_EQ(layers(put(x, inner, {0, 1}, {1, 3})), "assign");
}

TEST(Slices, CutEditAndJoinIsAnAssignmentOnlyWhenThePartsReturnToTheirPlaces) {
  for (const bool swapped : {false, true}) {
    Net n;
    const X x = n.input({n.dynamic(2), 9}).relu();
    const X head = x.slice(1, 0, 4), tail = x.slice(1, 5, 4);
    const X y = concat({swapped ? tail : head, x.slice(1, 4, 1) * 3, swapped ? head : tail}, 1);
    EXPECT_EQ(layers(y), swapped ? "map map concat" : "map map assign");
  }
}

TEST(Slices, AGatherOfARangeIsAView) {
  Net n;
  const Dim length = n.dynamic(5);
  const X x = n.input({2, length, 8});
  const X embedded{&n, ops::take(n.b, n.weights({100, 8}).value, (range(n, length) + 2).value, 0)};
  EXPECT_EQ(layers(x + embedded), "map");
}

TEST(Slices, AMaskIndexedByFlattenedPositionsIsAView) {
  Net n;
  const Dim batch = n.dynamic(2), length = n.dynamic(3);
  const X width{&n, ops::from_dims(n.b, {length}, true)};
  const X flat = range(n, batch).reshape({batch, 1}) * width + range(n, length);
  const X x = n.input({batch, length}).reshape({batch * length});
  const X in_range = (flat * 0).apply(Opcode::less_equal, flat);
  EXPECT_EQ(layers(where(in_range, {&n, ops::take(n.b, x.value, flat.value, 0)}, n.scalar(0)).softmax()), "softmax");
}

TEST(PruneRows, OnlyTheClassTokenGoesThroughTheLastLayer) {
  Net n;
  const Dim batch = n.dynamic(2), length = n.dynamic(5);
  const X x = n.input({batch, length, 16}), normed = x.layer_norm();
  const auto heads = [&] { return normed.linear(16).reshape({batch, length, 2, 8}).transpose({0, 2, 1, 3}); };
  const X attended = heads().with(ops::Attention{0.3}, {heads(), heads(), n.input({1, 2, length, length})});
  const X y = attended.transpose({2, 0, 1, 3}).reshape({length * batch, 16}).linear(16);
  const X sum = y.reshape({length, batch, 16}).transpose({1, 0, 2}) + x;
  const Compiled graph({(sum.layer_norm().linear(16).relu() + sum).slice(1, 0, 1)});
  EXPECT_EQ(graph.layers(), "norm> matmul> matmul> attention matmul> norm> matmul>");
  EXPECT_EQ(graph.type(graph.node<ops::Attention>().outputs[0]).shape, (Shape{batch, 2, 1, 8}));
}

TEST(PruneRows, CausalAttentionKeepsItsRowsUnlessTheyAreTheLast) {
  for (const int64_t start : {1, 3}) {
    Net n;
    const X x = n.input({1, 2, 4, 8});
    const Compiled graph({x.with(ops::Attention{0.3, true}, {x, x}).slice(2, start, 1)});
    EXPECT_EQ(graph.type(graph.node<ops::Attention>().outputs[0]).shape[2], start == 3 ? 1 : 4);
  }
}

}  // namespace
}  // namespace camshaft::core::test
