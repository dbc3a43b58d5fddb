#include <cfloat>

#include "net.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

namespace camshaft::core::test {
namespace {

const passes::Options kHalf = {.precision = Precision::fp16};

template <class T>
DType operand_type(const Compiled& graph, size_t input = 0) {
  return graph.type(graph.node<T>().inputs[input]).dtype;
}

TEST(Precision, NarrowsProductsAndFusesTheCasts) {
  for (const auto& [precision, type] : {std::pair(Precision::fp16, DType::f16), {Precision::bf16, DType::bf16}}) {
    Net n;
    const X x = n.input({2, 3, 8, 8}).conv(16, 3).batch_norm().relu().max_pool(2, 2);
    const X y = (x.conv(16, 3).batch_norm() + x).relu().mean({2, 3}).reshape({2, 16}).linear(4);
    const Compiled graph({y}, {precision});
    EXPECT_EQ(graph.layers(), "map conv> pool conv> reduce matmul>");
    EXPECT_EQ(operand_type<ops::Conv>(graph, 1), type);
    EXPECT_EQ(operand_type<ops::Conv>(graph, 2), DType::f32);
    EXPECT_EQ(operand_type<ops::Reduce>(graph), type);
  }
}

TEST(Precision, InputsAndOutputsChangeOnlyOnRequest) {
  Net n;
  const X y = n.input({2, 8}).linear(8).relu();
  const Compiled graph({y, n.input({2}, DType::i64) + 1}, {Precision::fp16, Precision::fp16});
  EXPECT_EQ(graph.layers(), "matmul> map");
  EXPECT_EQ(graph.type(graph.inputs()[0].value).dtype, DType::f16);
  EXPECT_EQ(graph.type(graph.outputs()[0].value).dtype, DType::f16);
  EXPECT_EQ(graph.type(graph.outputs()[1].value).dtype, DType::i64);
}

TEST(Precision, Tf32LeavesTheGraphAndInputsCannotBeEightBits) {
  Net n;
  const Graph graph = n.finish({n.input({2, 8}).linear(8)});
  EXPECT_EQ(compile(graph, {Precision::tf32}).str(), compile(graph).str());
  EXPECT_THROW(compile(graph, {Precision::fp16, Precision::fp8}), Error);
}

TEST(Precision, SquaresOfASpelledOutNormDoNotOverflow) {
  for (const std::vector<std::string>& disabled :
       std::vector<std::vector<std::string>>{{}, {"recognize_norms"}, {"recognize_norms", "fuse_elementwise"}}) {
    Net n;
    const X x = n.input({2, 8}, DType::f32, -2000, 2000).linear(8);
    const X d = x - x.mean({1});
    const X y = d / (d.apply(Opcode::pow, 2).mean({1}) + 1e-5).apply(Opcode::sqrt);
    EXPECT_EQ(operand_type<ops::MatMul>(Compiled({y.linear(8)}, {Precision::fp16, {}, disabled})), DType::f16);
  }
}

TEST(Precision, SumsDoNotOverflow) {
  Net n;
  const X x = n.input({2, 8}).linear(512) + 1000;
  const Compiled graph({(x.reduce(ops::Reduce::Kind::sum, {1}) / 512000).linear(2)}, kHalf);
  EXPECT_EQ(operand_type<ops::MatMul>(graph), DType::f16);
}

TEST(Precision, HugeMasksStayFinite) {
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    for (const std::vector<std::string>& disabled :
         std::vector<std::vector<std::string>>{{}, {"recognize_attention"}}) {
      Net n;
      const X q = n.input({8, 4});
      const X hidden_rows = n.input({8, 1}, DType::boolean).cast(DType::f32) * -FLT_MAX;
      const Compiled graph({(q.matmul(q.transpose({1, 0})) + hidden_rows).softmax().matmul(q)},
                           {precision, {}, disabled});
      EXPECT_NE(graph.str().find("f16"), std::string::npos);
    }
  }
}

TEST(Precision, WeightsThatDoNotFitStayWideAndAreReported) {
  for (const double size : {1e6, 1e-7}) {
    Net n;
    n.b.set_origin({"odd"});
    const X y = n.input({2, 8}).matmul(n.weights({8, 8}, -size, size));
    std::string log;
    const Compiled graph({y},
                         {.precision = Precision::fp16, .log = [&](Severity, std::string_view text) { log += text; }});
    EXPECT_EQ(operand_type<ops::MatMul>(graph, 1), DType::f32);
    EXPECT_NE(log.find("\"odd\" stays in float32"), std::string::npos) << log;
  }
}

TEST(Precision, PositionsStayExact) {
  Net n;
  const X positions = n.input({16, 1}, DType::i64, 3000, 9000).cast(DType::f32);
  const X angles = positions.matmul(n.weights({1, 4}));
  EXPECT_EQ(operand_type<ops::MatMul>(Compiled({angles.apply(Opcode::sin).linear(4)}, kHalf)), DType::f32);
}

TEST(Precision, AModelsOwnTypesAreObeyed) {
  Net n;
  const auto narrow_linear = [&](X x) { return x.matmul(n.weights({8, 8}, -1, 1, DType::bf16)); };
  const X y = narrow_linear(n.input({2, 8}, DType::bf16)).cast(DType::f32).linear(8).cast(DType::bf16);
  const Graph graph = n.finish({narrow_linear(y)});
  EXPECT_EQ(compile(graph, kHalf).str(), compile(graph).str());
}

TEST(Precision, WideningAnInputPinsNothing) {
  Net n;
  const X y = n.input({2, 8}, DType::f16).cast(DType::f32).linear(8);
  EXPECT_EQ(operand_type<ops::MatMul>(Compiled({y}, kHalf)), DType::f16);
}

}  // namespace
}  // namespace camshaft::core::test
