#include <gtest/gtest.h>

#include "fused/layers.h"

namespace camshaft::core::test {
namespace {

using Kind = ops::Pool::Kind;

Value depthwise(Layers& g, Value x, int64_t taps, int64_t stride = 1, int64_t dilation = 1) {
  const int64_t channels = g.b.shape(x).back().value();
  return g.conv(x, channels, {taps, taps}, same_window(taps, stride, dilation), channels);
}

TEST(SlidingWindow, DepthwiseOfDynamicSize) {
  Layers g(DType::f16);
  const Value x = g.input({2, g.b.symbol("rows", 1), g.b.symbol("columns", 1), 24});
  g.check(g.relu6(g.add_bias(depthwise(g, x, 3))), "sliding_window", {{14, 14}, {1, 1}, {5, 19}});
}

TEST(SlidingWindow, LargeDepthwiseWithResidual) {
  Layers g(DType::bf16);
  const Value x = g.input({1, 9, 15, 16});
  g.check(g.add(depthwise(g, x, 7), x), "sliding_window");
}

TEST(SlidingWindow, StridedDilatedDepthwiseWithOddChannels) {
  Layers g(DType::f32);
  g.check(g.conv(g.input({1, 17, 20, 5}), 5, {3, 2}, {{2, 3}, {2, 1}, {0, 2}, {3, 1}}, 5), "sliding_window");
}

TEST(SlidingWindow, HugeDepthwise) {
  Layers g(DType::f16);
  g.check(depthwise(g, g.input({1, 12, 12, 8}), 9), "sliding_window");
}

TEST(SlidingWindow, OneSpatialAxis) {
  Layers g(DType::f16);
  g.check(g.add_bias(g.conv(g.input({2, 50, 12}), 12, {15}, {{1}, {1}, {14}, {0}}, 12)), "sliding_window");
}

TEST(SlidingWindow, MaxPool) {
  for (const DType dtype : {DType::f16, DType::i8}) {
    Layers g(dtype);
    g.check(g.b.add1(ops::Pool{Kind::max, {3, 3}, same_window(3, 2)}, {g.input({2, 13, 16, 32})}), "sliding_window");
  }
}

TEST(SlidingWindow, MeanPoolsThatOverhangTheirPadding) {
  for (const Kind kind : {Kind::mean, Kind::mean_with_padding}) {
    Layers g(DType::f32);
    g.check(g.b.add1(ops::Pool{kind, {3, 3}, same_window(3, 2), true}, {g.input({1, 10, 12, 8})}), "sliding_window");
  }
}

Value expand_and_filter(Layers& g, Value x, int64_t hidden, int64_t stride) {
  return g.relu6(g.add_bias(depthwise(g, g.relu6(g.add_bias(g.pointwise(x, hidden))), 3, stride)));
}

TEST(InvertedResidual, WithResidualAtDynamicSize) {
  Layers g(DType::f16);
  const Value x = g.input({g.b.symbol("batch", 1), g.b.symbol("rows", 1), g.b.symbol("columns", 1), 24});
  const Value y = g.add(g.add_bias(g.pointwise(expand_and_filter(g, x, 136, 1), 24)), x);
  g.check(y, "inverted_residual", {{1, 14, 14}, {2, 1, 1}, {1, 9, 35}});
}

TEST(InvertedResidual, StridedAndTunedForManyImages) {
  Layers g(DType::bf16);
  const Value x = g.input({g.b.symbol("batch", 1), 29, 30, 8});
  g.check(g.add_bias(g.pointwise(expand_and_filter(g, x, 48, 2), 10)), "inverted_residual", {{24}, {1}});
}

TEST(InvertedResidual, SmallImageWithManyChannels) {
  Layers g(DType::f16);
  g.check(g.pointwise(expand_and_filter(g, g.input({1, 7, 7, 80}), 480, 1), 112), "inverted_residual");
}

TEST(InvertedResidual, GroupedFilters) {
  for (const int64_t group : {2, 4, 8, 24}) {
    Layers g(DType::f16);
    const int64_t channels = group == 24 ? 96 : 40;
    const Value y =
        g.conv(g.input({2, 9, 10, channels}), channels, {3, 3}, same_window(3, group == 8 ? 2 : 1), channels / group);
    g.check(g.relu6(g.add_bias(y)), "inverted_residual");
  }
}

TEST(InvertedResidual, EpiloguesInFp32) {
  Layers g(DType::f16);
  const auto activate = [&](Value x) {
    const Value bias = g.b.constant(random_tensor(DType::f32, {g.b.shape(x).back().value()}, 9));
    return ops::cast(g.b, g.relu6(g.add(ops::cast(g.b, x, DType::f32), bias)), DType::f16);
  };
  g.check(activate(depthwise(g, activate(g.pointwise(g.input({1, 8, 8, 16}), 32)), 3)), "inverted_residual");
}

TEST(InvertedResidual, WideDilatedFilterAndSmoothActivations) {
  Layers g(DType::f16);
  const auto activate = [&](Value x) { return ops::apply(g.b, Opcode::silu, {g.scale_and_shift(x)}); };
  const Value hidden = activate(g.pointwise(g.input({1, 11, 12, 16}), 72));
  g.check(g.pointwise(activate(depthwise(g, hidden, 5, 1, 2)), 40), "inverted_residual");
}

}  // namespace
}  // namespace camshaft::core::test
