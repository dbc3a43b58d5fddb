// What fusion makes of masks and padding for a device that keeps `ops::FlexAttention` whole.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>

#include "net.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace camshaft::core::test {
namespace {

constexpr int64_t kBatch = 16, kLength = 64, kWidth = 8;

/// [B,S] in FP32: 1 at the tokens of sequences that are padded on either side, and of one that is padding throughout.
X padding_mask(Net& net) {
  std::vector<double> shown;
  for (int64_t b = 0; b < kBatch; ++b) {
    for (int64_t i = 0; i < kLength; ++i) shown.push_back(b % 2 == 0 ? i < 4 * b : i >= 4 * b);
  }
  return net.input(tensor_of_doubles(DType::f32, {kBatch, kLength}, shown));
}

X attend(X x, X bias) {
  const auto project = [&] {
    return x.linear(kWidth).reshape({kBatch, kLength, 2, kWidth / 2}).transpose({0, 2, 1, 3});
  };
  const X q = project(), k = project(), v = project();
  const X heads = (q.matmul(k.transpose({0, 1, 3, 2})) + bias).softmax().matmul(v);
  return (x + heads.transpose({0, 2, 1, 3}).reshape({kBatch, kLength, kWidth}).linear(kWidth)).layer_norm();
}

X encode(Net& net, X shown, double fill = -FLT_MAX) {
  const X bias = ((net.scalar(1) - shown) * fill).reshape({kBatch, 1, 1, kLength});
  return attend(attend(net.input({kBatch, kLength, kWidth}), bias), bias);
}

int64_t packed_attentions(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(), [](const Node& node) {
    return node.op.is<ops::FlexAttention>() && !node.op.as<ops::FlexAttention>()->packed.empty();
  });
}

TEST(PackTokens, WhereOneTokenIsRead) {
  Net net;
  EXPECT_EQ(packed_attentions(Compiled({encode(net, padding_mask(net)).slice(1, 0, 1)})), 2);
}

TEST(PackTokens, WhereTheMaskPoolsThem) {
  Net net;
  const X shown = padding_mask(net);
  const X pooled = (encode(net, shown) * shown.reshape({kBatch, kLength, 1})).reduce(ops::Reduce::Kind::sum, {1});
  EXPECT_EQ(packed_attentions(Compiled({pooled})), 2);
}

TEST(PackTokens, WhereEachSequencePicksOne) {
  for (const int64_t turn : {0, 1}) {
    Net net;
    std::vector<double> rows, positions;
    for (int64_t b = 0; b < kBatch; ++b) {
      rows.push_back(static_cast<double>((b + turn) % kBatch));
      positions.push_back(static_cast<double>(b * 7 % kLength - 20));
    }
    const auto index = [&](const std::vector<double>& values) {
      return net.input(tensor_of_doubles(DType::i64, {kBatch, 1}, values));
    };
    const ops::Gather pick{{ops::kIndexed, ops::kIndexed, 1}, {kBatch, kWidth}};
    EXPECT_EQ(packed_attentions(Compiled({encode(net, padding_mask(net)).with(pick, {index(rows), index(positions)})})),
              2);
  }
}

TEST(PackTokens, NotWherePaddingHasAnEffect) {
  Net net;
  const X shown = padding_mask(net);
  EXPECT_EQ(packed_attentions(Compiled({encode(net, shown).mean({1}), encode(net, shown, -4).slice(1, 0, 1)})), 0);
}

TEST(FuseAttentionBias, KeepsABiasBesideAMaskApart) {
  Net net;
  const X shown = padding_mask(net).cast(DType::boolean).reshape({kBatch, 1, 1, kLength});
  const X slopes = net.input({1, 2, 1, 1}) * net.input({1, 1, kLength, kLength});
  const Compiled compiled({attend(net.input({kBatch, kLength, kWidth}), where(shown, slopes, net.scalar(-FLT_MAX)))});
  EXPECT_EQ(compiled.op<ops::BlockMask>().shape, (Shape{kBatch, 1, 1, kLength}));
  EXPECT_FALSE(compiled.op<ops::FlexAttention>().shown_bias.empty());
}

TEST(FuseAttentionBias, LeavesOneShortSequenceItsStoredBias) {
  for (const int64_t length : {256, 257}) {
    Net net;
    const X x = net.input({1, 2, length, 8}), shown = net.input({1, 1, 1, length}).apply(Opcode::less, 0.5);
    const X y = x.with(ops::Attention{}, {x, x, where(shown, net.scalar(0), net.scalar(-FLT_MAX))});
    EXPECT_EQ(layers(y).find("block_mask") != std::string::npos, length > 256);
  }
}

TEST(FuseAttentionBias, LaysAConstantTableOutOnce) {
  Net net;
  const X x = net.input({3, 2, 40, 8}), shown = net.input({3, 1, 1, 40}).apply(Opcode::less, 0.5);
  const X table = net.weights({1, 40, 40, 2}).transpose({0, 3, 1, 2});
  const Compiled compiled({x.with(ops::Attention{}, {x, x, where(shown, table, net.scalar(-FLT_MAX))})});
  const Graph& graph = compiled;
  EXPECT_NE(graph.constant(compiled.node<ops::FlexAttention>().inputs.back()), nullptr);
}

/// Each of 18 queries' products with 36 positions, at the position that `index` gives for it and each of 15 keys.
X position_scores(Net& net, const std::function<int64_t(int64_t query, int64_t key)>& index) {
  std::vector<double> indices;
  for (int64_t i = 0; i < int64_t{18} * 15; ++i) indices.push_back(static_cast<double>(index(i / 15, i % 15)));
  const X products = net.input({2, 3, 18, 4}).matmul(net.weights({1, 3, 4, 36})).reshape({6, 18, 36});
  const X picks = net.constant({1, 18, 15}, indices, DType::i64).broadcast({6, 18, 15});
  return products.with(ops::Gather{{0, 1, ops::kIndexed}, {6, 18, 15}}, {picks});
}

TEST(SkewPositions, WhereTheIndexDependsOnTheDistanceAlone) {
  const auto gathers = [](const std::function<int64_t(int64_t, int64_t)>& index) {
    Net net;
    return layers(position_scores(net, index)).find("gather") != std::string::npos;
  };
  EXPECT_FALSE(gathers([](int64_t query, int64_t key) { return std::clamp<int64_t>(query - key + 3, 0, 9); }));
  EXPECT_FALSE(gathers([](int64_t query, int64_t key) { return key - query; }));
  EXPECT_TRUE(gathers([](int64_t query, int64_t key) { return query * key % 36; }));
}

TEST(SkewPositions, TheProductsStayNarrowBesideAMask) {
  Net net;
  const X scores = position_scores(net, [](int64_t query, int64_t key) { return query - key + 14; });
  const X shown = net.input({6, 1, 1, 15}).apply(Opcode::less, 0.5);
  const X bias = where(shown, scores.reshape({6, 1, 18, 15}), net.scalar(-FLT_MAX));
  const X keys = net.input({6, 1, 15, 8});
  const Compiled compiled({net.input({6, 1, 18, 8}).with(ops::Attention{}, {keys, keys, bias})}, {Precision::fp16});
  EXPECT_EQ(compiled.type(compiled.node<ops::MatMul>().outputs[0]).dtype, DType::f16);
}

}  // namespace
}  // namespace camshaft::core::test
