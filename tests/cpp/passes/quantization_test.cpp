#include <algorithm>
#include <cmath>

#include "net.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

namespace camshaft::core::test {
namespace {

/// The type of each product's first operand, in order.
std::string product_types(const Graph& graph) {
  std::string types;
  for (const Node& node : graph.nodes()) {
    const Op& op = node.op.is<ops::Fused>() ? node.op.as<ops::Fused>()->anchor : node.op;
    if (!op.is<ops::MatMul>() && !op.is<ops::Conv>()) continue;
    types.append(types.empty() ? "" : " ").append(short_name(graph.type(node.inputs[0]).dtype));
  }
  return types;
}

X named(const std::string& name, X x) {
  x.net->b.set_origin({name});
  return x;
}

X residual_network(Net& n) {
  X x = named("stem", n.input({2, 3, 12, 12})).conv(16, 3).batch_norm().relu().max_pool(2, 2);
  for (const std::string block : {"a", "b"}) {
    const X y = named(block + "1", x).conv(8, 1).batch_norm().relu();
    x = (named(block + "2", y).conv(16, 3).batch_norm() + x).relu();
  }
  return named("head", x).mean({2, 3}).reshape({2, 16}).linear(4);
}

TEST(Int8, RequantisesInEpiloguesAndSharesResiduals) {
  Net n;
  const Compiled graph = calibrated({residual_network(n)}, {Precision::int8});
  EXPECT_EQ(graph.layers(), "map conv> pool conv> conv> conv> conv> reduce> matmul>");
  EXPECT_EQ(product_types(graph), "f16 u8 u8 u8 u8 u8");
  EXPECT_EQ(graph.type(graph.node<ops::Pool>().outputs[0]).dtype, DType::u8);
  EXPECT_EQ(graph.type(graph.node<ops::MatMul>().inputs[1]).dtype, DType::i8);
}

TEST(Int8, StoresAShortcutInEightBits) {
  Net n;
  const X x = n.input({2, 8, 6, 6});
  const X sum = x.conv(8, 1).relu().conv(16, 3).batch_norm() + x.conv(16, 1).batch_norm();
  const Compiled graph = calibrated({sum.relu().conv(8, 1)}, {Precision::int8});
  EXPECT_EQ(graph.layers(), "map conv> conv> conv> conv>");
  EXPECT_EQ(graph.str().find("f16"), std::string::npos) << graph.str();
}

TEST(Int8, GivesEachChannelItsOwnScale) {
  Net n;
  const X sizes = n.constant({3}, {1e-3, 0, 1e3});
  const X y = n.input({4, 16}).matmul(n.weights({16, 3}) * sizes).apply(Opcode::abs) / (sizes + 1e-9);
  EXPECT_EQ(product_types(calibrated({y}, {Precision::int8})), "i8");
}

TEST(EightBits, LeaveATransformersResidualInFloats) {
  for (const auto& [precision, types] : {std::pair(Precision::int8, "i8 i8"), {Precision::fp8, "f8e4m3 f8e4m3"}}) {
    Net n;
    const X x = n.input({2, 5, 16}).layer_norm();
    const Compiled graph = calibrated({x.linear(32).apply(Opcode::gelu).linear(16) + x}, {precision});
    EXPECT_EQ(graph.layers(), "norm> map matmul> matmul>");
    EXPECT_EQ(product_types(graph), types);
    EXPECT_EQ(graph.type(graph.node<ops::Norm>().outputs[0]).dtype, DType::f16);
  }
}

TEST(Pins, SetTheTypeOfSingleProducts) {
  const auto pinned = [](Precision precision, const std::map<std::string, Precision>& pins) {
    Net n;
    return product_types(calibrated({residual_network(n)}, {.precision = precision, .pins = pins}));
  };
  EXPECT_EQ(pinned(Precision::int8, {{"a2", Precision::fp16}, {"b1", Precision::fp32}}), "f16 u8 f16 f32 u8 u8");
  EXPECT_EQ(pinned(Precision::fp16, {{"a1", Precision::fp32}, {"b2", Precision::bf16}}), "f16 f32 f16 f16 bf16 f16");
  EXPECT_EQ(pinned(Precision::fp32, {{"a1", Precision::fp16}, {"b1", Precision::int8}}), "f32 f16 f32 u8 f32 f32");
}

TEST(Pins, OnEveryProductLeaveNothingNarrow) {
  Net n;
  passes::Options options{Precision::fp16};
  for (const char* name : {"stem", "a1", "a2", "b1", "b2", "head"}) options.pins[name] = Precision::fp32;
  EXPECT_EQ(Compiled({residual_network(n)}, options).str().find("f16"), std::string::npos);
}

TEST(Pins, SetTheTypeThatOtherNodesStore) {
  Net n;
  const X x = named("norm", n.input({4, 8}).linear(8)).layer_norm();
  const X y = named("last", x).linear(8) + x;
  const Compiled graph({y}, {.precision = Precision::fp16, .pins = {{"norm", Precision::fp32}}});
  EXPECT_EQ(graph.type(graph.node<ops::Norm>().outputs[0]).dtype, DType::f32);
  EXPECT_EQ(product_types(graph), "f16 f16");
}

TEST(Samples, KeepAStreamThatOverflowsWideAndItsProductsNarrow) {
  Net n;
  const X hidden = named("first", n.input({4, 8}, DType::f32, -200, 200)).linear(8);
  X stream = named("large", hidden).matmul(n.weights({8, 8}, -2000, 2000));
  const X normed = named("norm", stream).layer_norm();
  stream = named("next", normed).linear(8) + stream;
  std::string log;
  const passes::Options options{.precision = Precision::fp16,
                                .log = [&](Severity, std::string_view text) { log += text; }};
  EXPECT_EQ(product_types(calibrated({named("end", stream).layer_norm().linear(8)}, options)), "f16 f16 f16 f16");
  EXPECT_NE(log.find("\"large\" is stored in float32"), std::string::npos) << log;
}

X dequantized(X steps, X zero, X scale) { return (steps.cast(DType::f32) - zero) * scale; }

TEST(IntegerProducts, TakeZeroPointsAndPadWithThem) {
  for (const double zero : {0, 3, 200}) {
    Net n;
    const X x = dequantized(n.input({2, 16, 5, 5}, DType::u8, 0, 256), n.scalar(zero), n.scalar(0.02));
    const X filter = dequantized(n.weights({8, 16, 3, 3}, 10, 240, DType::u8),
                                 n.constant({8, 1, 1, 1}, {120, 121, 122, 123, 124, 125, 126, 127}),
                                 n.weights({8, 1, 1, 1}, 0.001, 0.002));
    const ops::Conv conv{{{1, 2}, {1, 1}, {1, 0}, {1, 2}}};
    const Compiled graph({x.max_pool(2, 1), x.channels_first(conv, {filter.transpose({0, 2, 3, 1})})});
    EXPECT_EQ(product_types(graph), "u8");
    EXPECT_EQ(graph.type(graph.node<ops::Pool>().inputs[0]).dtype, DType::u8);
  }
}

TEST(IntegerProducts, ReadTheLowestZeroPointAsUnsignedSteps) {
  Net n;
  const X steps = ((n.input({1, 16, 4, 4}, DType::f32, -1, 3) / 0.01).apply(Opcode::round) + -128).cast(DType::i8);
  const X filter = n.weights({8, 3, 3, 16}, -127, 128, DType::i8).cast(DType::f32) * 0.001;
  const ops::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  const Compiled graph({dequantized(steps, n.scalar(-128), n.scalar(0.01)).channels_first(conv, {filter})});
  EXPECT_EQ(graph.layers(), "map conv>");
  EXPECT_EQ(product_types(graph), "u8");
}

TEST(IntegerProducts, FindASmallFiltersStepsAgain) {
  for (const auto& [second, types] : {std::pair(-0.03, "u8"), {-0.0351, "f32"}}) {
    Net n;
    const X x = dequantized(n.input({1, 8, 4, 4}, DType::u8, 0, 256), n.scalar(3), n.scalar(0.02));
    const X filter = n.constant({1, 1, 1, 8}, {1.27, second, 0, 0.5, -1.27, 0.01, 0.99, 0.64});
    EXPECT_EQ(product_types(Compiled({x.channels_first(ops::Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {filter})})),
              types);
  }
}

TEST(IntegerProducts, NeedScalesThatCanLeaveTheSum) {
  const auto types = [](const Ints& scale_shape, double zero) {
    Net n;
    const X x = dequantized(n.input({2, 3, 64}, DType::i8, -128, 128), n.scalar(-7), n.input(Shape{}));
    const X weights =
        dequantized(n.weights({32, 64}, -128, 128, DType::i8), n.scalar(zero), n.weights(scale_shape, 0.001, 0.002));
    return product_types(Compiled({x.matmul(weights.transpose({1, 0}))}));
  };
  EXPECT_EQ(types({32, 1}, 0), "i8");
  EXPECT_EQ(types({1, 64}, 0), "f32");
  EXPECT_EQ(types({32, 1}, 0.5), "f32");
  EXPECT_EQ(types({32, 1}, 9).find("f32"), std::string::npos);
}

}  // namespace
}  // namespace camshaft::core::test
