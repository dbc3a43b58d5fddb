#include <gtest/gtest.h>

#include "fused/layers.h"
#include "ops/reduce.h"

namespace camshaft::core::test {
namespace {

using Kind = ops::Reduce::Kind;

/// Inputs whose mean is far from zero, which a variance taken as a difference of large sums would not survive.
void check_off_centre(Case test) {
  test.input = [](size_t, const Ints& shape) { return random_tensor(DType::f32, shape, 3, 19, 21); };
  check_all_tactics(test);
}

TEST(RegisterRows, LayerNormOfResidualSum) {
  Layers g(DType::f16);
  const Shape shape = {g.b.symbol("batch", 1), 7, 768};
  const Value sum = g.add(g.input(shape), g.input(shape));
  g.check(g.scale_and_shift(g.b.add1(ops::Norm{.axes = {2}}, {sum})), "register_rows", {{3}, {1}});
}

TEST(RegisterRows, NormThatIsAlsoQuantised) {
  Layers g(DType::f16);
  const Value y = g.scale_and_shift(g.b.add1(ops::Norm{.axes = {1}}, {g.input({g.b.symbol("rows", 1), 200})}));
  g.b.output("wide", y);
  const Value steps = ops::apply(g.b, Opcode::round, {ops::apply(g.b, Opcode::mul, ops::cast(g.b, y, DType::f32), 30)});
  g.check(ops::cast(g.b, steps, DType::i8), "register_rows", {{9}, {1}});
}

TEST(RegisterRows, RmsNormOfLongRows) {
  Layers g(DType::bf16);
  g.check(g.scale_and_shift(g.b.add1(ops::Norm{.axes = {1}, .center = false}, {g.input({3, 5000})})), "register_rows");
}

TEST(RegisterRows, NormOverTwoAxes) {
  Layers g(DType::f32);
  check_off_centre(g.finish(g.b.add1(ops::Norm{.axes = {1, 2}}, {g.input({70, 5, 9})}), "register_rows"));
}

TEST(RegisterRows, MaskedSoftmaxOfDynamicLength) {
  Layers g(DType::f16);
  const Dim length = g.b.symbol("length", 1, 200);
  const Value scores = g.add(g.input({2, 3, 5, length}), g.input({2, 1, 1, length}));
  g.check(g.b.add1(ops::Softmax{.axes = {3}}, {scores}), "register_rows", {{64}, {1}, {197}});
}

TEST(RegisterRows, LogSoftmaxAcrossRows) {
  Layers g(DType::f32);
  g.check(g.b.add1(ops::Softmax{.axes = {1}, .log = true}, {g.input({2, 21, 50})}), "register_rows");
}

TEST(ChannelReduce, GlobalAveragePool) {
  Layers g(DType::f16);
  const Value x = g.input({g.b.symbol("batch", 1), 7, 7, 328});
  g.check(g.add_bias(g.b.add1(ops::Reduce{Kind::mean, {1, 2}}, {x})), "channel_reduce", {{3}, {1}});
}

TEST(ChannelReduce, MaximumOfManyCroppedPixels) {
  Layers g(DType::f32);
  const Dim rows = g.b.symbol("rows", 1);
  const Value x = ops::slice_axis(g.b, g.input({1, rows, 101, 6}), 2, 1, 99);
  g.check(g.b.add1(ops::Reduce{Kind::max, {1, 2}}, {x}), "channel_reduce", {{150}, {1}});
}

TEST(ChannelReduce, GroupNorm) {
  Layers g(DType::f16);
  const Dim pixels = g.b.symbol("pixels", 1);
  const Value y = g.b.add1(ops::Norm{.axes = {1, 3}}, {g.input({2, pixels, 4, 10})});
  g.check(ops::apply(g.b, Opcode::silu, {g.add(y, g.weights({4, 10}))}), "channel_reduce", {{1500}, {3}});
}

TEST(ChannelReduce, GroupNormOffCentre) {
  for (const auto& [dtype, group] : {std::pair{DType::f16, 2}, {DType::f16, 30}, {DType::f32, 3}, {DType::f32, 80}}) {
    Layers g(dtype);
    const Value y = g.b.add1(ops::Norm{.axes = {1, 2, 4}}, {g.input({2, 30, 31, 12, group})});
    check_off_centre(g.finish(y, "channel_reduce"));
  }
}

TEST(ChannelReduce, InstanceNorm) {
  Layers g(DType::f32);
  check_off_centre(g.finish(g.b.add1(ops::Norm{.axes = {1, 2}}, {g.input({2, 30, 31, 12})}), "channel_reduce"));
}

}  // namespace
}  // namespace camshaft::core::test
