#include <gtest/gtest.h>

#include "layers.h"
#include "ops/make.h"

namespace camshaft::core::test {
namespace {

Value gated(Layers& n, Opcode activation, Value gate, Value up) {
  return ops::apply(n.b, Opcode::mul, {n.apply(activation, gate), up});
}

TEST(WgmmaGated, WithBiasesAtAnyRowCount) {
  Layers n;
  const Value x = n.input({n.b.symbol("rows", 0), 136});
  n.check({gated(n, Opcode::gelu, n.linear(x, 328), n.linear(x, 328))}, {{130}, {1}, {0}, {777}}, "wgmma_gated");
}

TEST(WgmmaGated, ManyTilesForEachBlock) {
  Layers n(DType::bf16);
  const Dim rows = n.b.symbol("rows", 1);
  const Value x = n.input({rows, 72});
  const Value y = gated(n, Opcode::silu, n.linear(x, 136), n.linear(x, 136));
  n.check({n.add(y, n.input({rows, 136}))}, {{18001}, {5}}, "wgmma_gated");
}

TEST(WgmmaGated, OddSizes) {
  Layers n;
  const Value x = n.input({67, 131});
  n.check({gated(n, Opcode::sigmoid, n.linear(x, 45), n.linear(x, 45))}, {{}}, "wgmma_gated");
}

TEST(WgmmaGated, WeightsThatAreNotPacked) {
  Layers n;
  const Value x = n.input({300, 200});
  const auto product = [&] { return ops::matmul(n.b, x, ops::transpose(n.b, n.input({328, 200}), {1, 0})); };
  n.check({gated(n, Opcode::silu, product(), product())}, {{}}, "wgmma_gated");
}

TEST(WgmmaGated, BytesWithAScaleForEachRow) {
  Layers n(DType::f32);
  const Value x = n.input({150, 272}, DType::i8), scales = n.input({150, 1});
  const auto product = [&] {
    const Value sums = ops::matmul(n.b, x, n.b.constant(random_tensor(DType::i8, {272, 192}, ++n.seed, -128, 128)));
    const Value scaled = ops::apply(n.b, Opcode::mul, {ops::cast(n.b, sums, DType::f32), scales});
    return ops::apply(n.b, Opcode::mul, {scaled, n.constant({192}, 1 << 26)});
  };
  n.check({ops::cast(n.b, gated(n, Opcode::silu, product(), product()), DType::f16)}, {{}}, "wgmma_gated");
}

}  // namespace
}  // namespace camshaft::core::test
