#include "compiler/overflow/probe.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "compiler/overflow/miniature.h"
#include "net.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::test {
namespace {

/// The largest magnitude that the probe finds in the network's result.
double probed(Net& n, X y) {
  n.b.set_origin({"last"});
  const Graph graph = passes::optimize_structure(n.finish({y.apply(Opcode::abs)}), {});
  double most = 0;
  const std::shared_ptr<Backend> host = cpu::make_backend(2);
  for (const auto& [origin, range] : probe_magnitudes(graph, {host, host}, Monitor({}))) {
    if (std::ranges::count(origin, "last") > 0) most = std::max(most, range.largest);
  }
  return most;
}

X declared(Net& n, const Shape& shape) { return {&n, n.b.input("x", {DType::f32, shape})}; }

X transformer(Net& n, X x) {
  const Dim batch = x.shape()[0], length = x.shape()[1];
  const auto heads = [&] { return x.linear(16).reshape({batch, length, 2, 8}).transpose({0, 2, 1, 3}); };
  const X q = heads(), k = heads(), v = heads();
  const X mixed = q.matmul(k.transpose({0, 1, 3, 2})).softmax().matmul(v);
  const X h = mixed.transpose({0, 2, 1, 3}).reshape(x.shape()).linear(16) + x;
  return h.layer_norm().matmul(n.weights({16, 16}, -1e4, 1e4)).relu().linear(16);
}

X convolutions(Net& /*n*/, X x) {
  const X h = (x.conv(8, 3, 2) * 1e4).relu().max_pool(2, 2);
  const X parts = concat({h.slice(1, 4, 4).conv(4, 3), h.slice(1, 0, 4)}, 1);
  return (parts.conv(8, 3) + h).pad({0, 0, 1, 1}, {0, 0, 1, 1}).conv(8, 3);
}

void expect_true_magnitude(X (*make)(Net&, X), const Shape& small, const std::vector<Shape>& shapes) {
  Net exact;
  const Graph graph = exact.finish({make(exact, exact.input(small, DType::f32, -2, 2))});
  const double truth = passes::largest_magnitude(run_reference(graph, exact.inputs())[0]);
  ASSERT_GT(truth, 1e4);
  for (Shape shape : shapes) {
    Net n;
    std::ranges::replace(shape, Dim(0), n.b.symbol("size"));
    const double found = probed(n, make(n, declared(n, shape)));
    EXPECT_GT(found, truth / 4) << to_string(shape);
    EXPECT_LT(found, truth * 4) << to_string(shape);
  }
}

TEST(Probe, FollowsATransformerOfAnySize) {
  expect_true_magnitude(transformer, {1, 32, 16}, {{1, 32, 16}, {7, 77, 16}, {4096, 8192, 16}, {3, 0, 16}});
}

TEST(Probe, FollowsConvolutionsOfAnySize) {
  expect_true_magnitude(convolutions, {1, 3, 32, 32}, {{1, 3, 32, 32}, {512, 3, 4000, 3001}, {2, 3, 0, 0}});
}

TEST(Probe, LooksUpTheSpecialTokens) {
  for (const int64_t loud : {0, 1, 2, 4999}) {
    Net n;
    std::vector<double> table(5000, 1);
    table[loud] = 1e5;
    const X ids{&n, n.b.input("ids", {DType::i64, {64, 512}})};
    const X rows{&n, ops::take(n.b, n.constant({5000, 1}, table).value, ids.value, 0)};
    EXPECT_EQ(probed(n, rows.matmul(n.constant({1, 2}, {1, 2}))), 2e5);
  }
}

TEST(Probe, NotesOnlyTheUnderflowThatIsMagnified) {
  for (const bool is_magnified : {false, true}) {
    Net n;
    n.b.set_origin({"faint"});
    const X x = n.input({4, 8});
    const X faint = x.matmul(n.weights({8, 8}, -1e-4, 1e-4)).matmul(n.weights({8, 8}, -1e-4, 1e-4));
    n.b.set_origin({"after"});
    const double gain = is_magnified ? 1e4 : 1;
    const X y = faint.matmul(n.weights({8, 8}, -gain, gain)).matmul(n.weights({8, 8}, -gain, gain)) + x;
    const std::shared_ptr<Backend> host = cpu::make_backend(2);
    const double faintest = probe_magnitudes(n.finish({y}), {host, host}, Monitor({})).at({"faint"}).faintest;
    EXPECT_EQ(faintest < 1e-6, is_magnified);
  }
}

TEST(Miniature, CropsAndRepeats) {
  const Tensor tensor = tensor_of_ints(DType::i64, {2, 3}, Ints{1, 2, 3, 4, 5, 6});
  EXPECT_EQ(to_ints(fitted(tensor, {5, 2})), (Ints{1, 2, 4, 5, 1, 2, 4, 5, 1, 2}));
  EXPECT_EQ(to_ints(fitted(tensor, {1, 7})), (Ints{1, 2, 3, 1, 2, 3, 1}));
  EXPECT_EQ(cut_down({256, 4096, 1024}), (Ints{1, 256, 1024}));
}

}  // namespace
}  // namespace camshaft::core::test
