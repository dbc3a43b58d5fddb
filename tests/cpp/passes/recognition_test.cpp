#include <cfloat>
#include <cmath>
#include <functional>

#include "net.h"
#include "ops/flex_attention.h"
#include "ops/pointwise.h"

namespace camshaft::core::test {
namespace {

using Spelling = std::function<X(X)>;
using Kind = ops::Reduce::Kind;
using enum Opcode;

Compiled spelled(const Spelling& spelling) {
  Net n;
  return Compiled({spelling(n.input({n.dynamic(3), 8}, DType::f32, -3, 3))});
}

Opcode last_opcode(const Spelling& spelling) { return spelled(spelling).op<ops::Map>().expr.code().back().opcode; }

TEST(Activations, AreFoundInAnyOrderOfFactors) {
  EXPECT_EQ(last_opcode([](X x) { return x * ((x / std::sqrt(2.0)).apply(erf) + 1) * 0.5; }), gelu);
  EXPECT_EQ(last_opcode([](X x) { return x * 0.5 * ((x * 0.70710678).apply(erf) + 1); }), gelu);
  EXPECT_EQ(last_opcode([](X x) { return ((x / 1.41421356).apply(erf) * 0.5 + 0.5) * x; }), gelu);
  EXPECT_EQ(
      last_opcode([](X x) { return x * 0.5 * (((x + x.apply(pow, 3) * 0.044715) * 0.7978845608).apply(tanh) + 1); }),
      gelu_tanh);
  EXPECT_EQ(last_opcode([](X x) { return x * 0.5 * ((x * 0.7978845608 * (x * 0.044715 * x + 1)).apply(tanh) + 1); }),
            gelu_tanh);
  EXPECT_EQ(last_opcode([](X x) { return x.apply(sigmoid) * x; }), silu);
  EXPECT_EQ(last_opcode([](X x) { return x / (x.apply(neg).apply(exp) + 1); }), silu);
}

TEST(Activations, NearMissesAreLeft) {
  EXPECT_EQ(last_opcode([](X x) { return x * ((x / 1.42).apply(erf) + 1) * 0.5; }), mul);
  EXPECT_EQ(last_opcode([](X x) { return x * (x * 1.702).apply(sigmoid); }), mul);
  EXPECT_EQ(last_opcode([](X x) { return x.relu() * x.apply(sigmoid); }), mul);
}

X centred(X x, int64_t axis = 1) { return x - x.mean({axis}); }
X mean_square(X x) { return (x * x).mean({1}); }

TEST(Norms, AreFoundHoweverSpelled) {
  const auto scale = [](X x) { return x.net->weights({8}); };
  const std::pair<Spelling, std::string> cases[] = {
      {[](X x) { return centred(x) / (centred(x).apply(pow, 2).mean({1}) + 1e-5).apply(sqrt); }, "norm"},
      {[](X x) { return (mean_square(centred(x)) + 1e-5).apply(pow, -0.5) * centred(x); }, "norm"},
      {[](X x) { return centred(x) * (mean_square(x) - x.mean({1}) * x.mean({1}) + 1e-5).apply(rsqrt); }, "norm"},
      {[](X x) { return x * (x.net->scalar(1) / (mean_square(x) + 1e-6).apply(sqrt)); }, "norm"},
      {[](X x) { return x / ((x * x).reduce(Kind::sum, {1}) / 8).apply(sqrt); }, "norm"},
      {[&](X x) { return centred(x) * ((mean_square(centred(x)) + 1e-5).apply(rsqrt) * scale(x)); }, "norm>"},
      {[&](X x) {
         const X k = (mean_square(centred(x)) + 1e-5).apply(rsqrt) * scale(x);
         return x * k + (scale(x) - x.mean({1}) * k);
       },
       "norm>"},
      {[](X x) { return x.apply(exp) / x.apply(exp).reduce(Kind::sum, {1}); }, "map reduce map"},
      {[](X x) {
         const X powers = (x - x.reduce(Kind::max, {1})).apply(exp);
         return powers / powers.reduce(Kind::sum, {1});
       },
       "softmax"},
      {[](X x) {
         const X shifted = x - x.reduce(Kind::max, {1});
         return shifted - shifted.apply(exp).reduce(Kind::sum, {1}).apply(log);
       },
       "softmax"},
  };
  for (const auto& [spelling, expected] : cases) EXPECT_EQ(spelled(spelling).layers(), expected);
}

TEST(Norms, NearMissesKeepTheirMeaning) {
  const Spelling cases[] = {
      [](X x) { return centred(x) / (mean_square(centred(x)).apply(sqrt) + 0.1); },
      [](X x) { return centred(x, 0) / (mean_square(centred(x, 0)) + 0.1).apply(sqrt); },
      [](X x) { return x / (mean_square(centred(x)) + 0.1).apply(sqrt); },
      [](X x) { return centred(x) / ((centred(x) * centred(x)).reduce(Kind::sum, {1}) / 7).apply(sqrt); },
      [](X x) { return x.apply(exp) / (x * 2).apply(exp).reduce(Kind::sum, {1}); },
  };
  for (const Spelling& spelling : cases) EXPECT_NE(spelled(spelling).layers().find("reduce"), std::string::npos);
}

class Attention : public testing::Test {
 protected:
  X heads(X y) { return y.reshape({batch, length, 2, 8}).transpose({0, 2, 1, 3}); }
  X merged(X y) { return y.transpose({0, 2, 1, 3}).reshape({batch, length, 16}); }
  X products() { return q.matmul(k.transpose({0, 1, 3, 2})); }
  X mask() { return n.input({batch, 1, 1, length}, DType::boolean).broadcast({batch, 1, length, length}); }

  /// As recognition leaves it.
  const passes::Options with_stored_bias{.disabled = {"fuse_attention_bias"}};
  Net n;
  Dim batch = n.dynamic(4), length = n.dynamic(3);
  X x = n.input({batch, length, 16});
  X q = heads(x.linear(16)), k = heads(x.linear(16)), v = heads(x.linear(16));
};

TEST_F(Attention, AnEncoderLayerIsSevenLayers) {
  const X scores = products() / std::sqrt(8.0) + n.input({batch, 1, 1, length});
  const X y = (merged(scores.softmax().matmul(v)).linear(16) + x).layer_norm();
  const Compiled graph({(y.linear(32).apply(gelu).linear(16) + y).layer_norm()}, with_stored_bias);
  EXPECT_EQ(graph.layers(), "matmul> attention copy matmul> norm> matmul> matmul> norm>");
  EXPECT_NEAR(graph.op<ops::Attention>().scale, 1 / std::sqrt(8.0), 1e-7);
}

TEST_F(Attention, TakesScalesOnBothOperandsAndKeepsAnExpandedMaskSmall) {
  const X scores = (q * 0.5).matmul(k.transpose({0, 1, 3, 2}) * 0.25);
  const X weights = (scores + where(mask(), n.scalar(0), n.scalar(-INFINITY))).softmax();
  const Compiled graph({where(weights.apply(is_nan), n.scalar(0), weights).matmul(v)}, with_stored_bias);
  EXPECT_EQ(graph.layers(), "matmul> map attention");
  EXPECT_EQ(graph.op<ops::Attention>().scale, 0.125);
  EXPECT_TRUE(graph.op<ops::Attention>().zero_masked_rows);
  EXPECT_EQ(graph.type(graph.node<ops::Attention>().inputs[3]).shape, (Shape{batch, 1, 1, length}));
}

TEST_F(Attention, AMaskThatReplacesScoresLeavesAHiddenRowUniform) {
  const X nothing = n.input({batch, 1, length, 1}, DType::boolean);
  const auto masked = [&](double fill) { return where(nothing, n.scalar(fill), products()).softmax().matmul(v); };
  EXPECT_EQ(Compiled({masked(-1e4)}).layers(), "matmul> map attention");
}

TEST_F(Attention, AddsABiasToAMask) {
  const X scores = where(mask(), (products() + n.input({1, 2, length, length})) * 0.5, n.scalar(-FLT_MAX));
  EXPECT_NE(layers(scores.softmax().matmul(v)).find("attention"), std::string::npos);
}

TEST_F(Attention, TakesMergedBatchAndHeadAxesApart) {
  const auto flat = [&](X y) { return y.reshape({batch * 2, length, 8}); };
  const X scores = flat(q * 0.5).matmul(flat(k).transpose({0, 2, 1})).reshape({batch, 2, length, length});
  const X weights = (scores + n.input({batch, 1, length, length})).reshape({batch * 2, length, length}).softmax();
  EXPECT_EQ(layers(weights.matmul(flat(v)), with_stored_bias), "matmul> attention");
}

TEST_F(Attention, SharesRepeatedKeysAndValues) {
  const auto repeated = [&](X y) {
    return y.reshape({batch, 2, 1, length, 8}).broadcast({batch, 2, 3, length, 8}).reshape({batch, 6, length, 8});
  };
  const X scores = n.input({batch, 6, length, 8}).matmul(repeated(k).transpose({0, 1, 3, 2}));
  EXPECT_EQ(layers(scores.softmax().matmul(repeated(v))), "matmul> attention");
}

TEST_F(Attention, IsLeftWhenItsWeightsAreRead) {
  const X weights = products().softmax();
  EXPECT_EQ(Compiled({weights.matmul(v), weights}).layers(), "matmul> matmul softmax matmul");
}

TEST_F(Attention, IsLeftWhenTheSoftmaxIsOverQueries) {
  EXPECT_EQ(layers(products().with(ops::Softmax{{2}}).matmul(v)), "matmul> matmul softmax matmul");
}

TEST_F(Attention, IsLeftWhenAMildFillCouldBeTakenForABias) {
  const X scores = products() + n.input({1, 2, length, length});
  EXPECT_EQ(layers(where(mask(), scores, n.scalar(-1)).softmax().matmul(v)), "matmul> matmul> softmax matmul");
}

TEST_F(Attention, ACausalMaskOfAnyLengthLeavesOnlyThePadding) {
  const X range{&n, ops::iota(n.b, length)};
  const X keys = range.reshape({1, length}), queries = range.reshape({length, 1});
  const auto attend = [&](X visible, double fill) {
    return q.with(ops::Attention{0.3},
                  {k, v, where(visible, n.scalar(0), n.scalar(fill)).broadcast({batch, 1, length, length})});
  };
  const X padded = keys.apply(less_equal, queries).apply(bit_and, mask());
  const Compiled graph({attend(padded, -INFINITY), attend(keys.apply(less, queries + 1), -FLT_MAX),
                        attend(padded, -FLT_MAX), attend(keys.apply(less, queries), -FLT_MAX),
                        attend(queries.apply(less_equal, keys), -FLT_MAX),
                        attend(keys.apply(less_equal, queries), -1e9)});
  std::string found;
  for (const Node& node : graph.nodes()) {
    if (const ops::Attention* op = ops::attention_of(node.op)) found += op->causal ? 'y' : 'n';
  }
  EXPECT_EQ(found, "yynnnn");
}

TEST(WindowedAttention, TakesAConstantBandOutOfItsMask) {
  for (const int64_t later : {0, 2, 1}) {
    Net n;
    std::vector<double> band;
    for (int64_t i = 0; i < 7 * 7; ++i) band.push_back(i % 7 - i / 7 >= -2 && i % 7 - i / 7 <= later);
    const X x = n.input({2, 1, 7, 4}), shown = n.input({2, 1, 1, 7}, DType::boolean);
    const X visible = n.constant({1, 1, 7, 7}, band, DType::boolean).apply(bit_and, shown);
    const ops::Attention op{.scale = 0.5, .zero_masked_rows = true};
    const Compiled graph({x.with(op, {x, x, where(visible, n.scalar(0), n.scalar(-INFINITY))})});
    EXPECT_EQ(graph.op<ops::FlexAttention>().core.window, later == 1 ? 0 : 3);
    EXPECT_EQ(graph.op<ops::FlexAttention>().core.causal, later == 0);
  }
}

TEST(CausalAttention, NeedsNoMask) {
  for (const double corner : {0.0, 1.0}) {
    Net n;
    const X q = n.input({2, 4}), k = n.input({3, 4});
    const X visible = n.constant({2, 3}, {1, 1, corner, 1, 1, 1 - corner}, DType::boolean);
    const Compiled graph({where(visible, q.matmul(k.transpose({1, 0})), n.scalar(-INFINITY)).softmax().matmul(k)});
    EXPECT_EQ(graph.op<ops::Attention>().causal, corner == 0);
  }
}

}  // namespace
}  // namespace camshaft::core::test
