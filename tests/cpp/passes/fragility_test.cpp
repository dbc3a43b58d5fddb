#include "net.h"
#include "ops/pointwise.h"
#include "passes/analysis/walk.h"

namespace camshaft::core::test {
namespace {

using Kind = ops::Reduce::Kind;

/// The operand types of the products, in order, once the results have been checked in FP16.
std::string products(const std::vector<X>& outputs) {
  const Compiled graph(outputs, {Precision::fp16});
  std::string types;
  for (const Node& node : graph.nodes()) {
    const auto* fused = node.op.as<ops::Fused>();
    if (!passes::is_gemm(fused != nullptr ? fused->anchor : node.op)) continue;
    types += std::string(types.empty() ? "" : " ") + std::string(short_name(graph.type(node.inputs[0]).dtype));
  }
  return types;
}

TEST(Fragility, AFrontEndStaysWideUpToItsLogarithm) {
  Net n;
  const X spectrum = n.input({4, 16}, DType::f32, -3e4, 3e4).linear(16);
  const X mel = (spectrum * spectrum).matmul(n.weights({16, 8}, 0, 1));
  EXPECT_EQ(products({mel.apply(Opcode::max, 1e-10).apply(Opcode::log).linear(8)}), "f32 f32 f16");
}

TEST(Fragility, APowerIsWideOnlyIfNothingBoundsItsBase) {
  Net n;
  const X loud = n.input({4, 16}, DType::f32, -1e3, 1e3).linear(16);
  EXPECT_EQ(products({loud.apply(Opcode::pow, 2).linear(8)}), "f16 f32");
  Net m;
  const X normal = m.input({4, 16}).linear(16).layer_norm().linear(16).relu();
  EXPECT_EQ(products({(normal * normal).linear(8)}), "f16 f16 f16");
}

TEST(Fragility, ASineDeepInANetworkWidensOneMatrixProductAndNoConvolution) {
  Net n;
  X rows = n.input({4, 8});
  for (int i = 0; i < 5; ++i) rows = rows.relu().linear(8);
  EXPECT_EQ(products({rows.apply(Opcode::sin)}), "f16 f16 f16 f16 f32");
  Net m;
  X image = m.input({1, 4, 4, 4});
  for (int i = 0; i < 5; ++i) image = image.relu().conv(4, 1);
  EXPECT_EQ(products({image.apply(Opcode::sin)}), "f16 f16 f16 f16 f16");
}

TEST(Fragility, AGuardedDivisorWidensNoProduct) {
  Net n;
  const X h = n.input({4, 8}).relu().matmul(n.weights({8, 8}, -1, -0.5)).relu();
  const X low = h.reduce(Kind::min, {1});
  EXPECT_EQ(products({((h - low) / (h.reduce(Kind::max, {1}) - low + 1e-8)).linear(8)}), "f16 f16");
}

TEST(Fragility, MaskedScoresKeepTheirDigits) {
  Net n;
  const X q = n.input({8, 4}, DType::f32, -2, 2);
  const X p = (q.matmul(q.transpose({1, 0})) + n.input({8, 1}, DType::boolean).cast(DType::f32) * -1e4).softmax();
  EXPECT_EQ(products({p, p.matmul(q)}), "f16 f16");
}

}  // namespace
}  // namespace camshaft::core::test
