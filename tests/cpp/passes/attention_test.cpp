// What fusion makes of masks and padding for a device that keeps `ops::FlexAttention` whole.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>

#include "net.h"
#include "ops/flex_attention.h"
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

}  // namespace
}  // namespace camshaft::core::test
