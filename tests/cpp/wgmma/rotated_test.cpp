#include <gtest/gtest.h>

#include "layers.h"
#include "ops/make.h"
#include "ops/reduce.h"
#include "ops/rotary.h"

namespace camshaft::core::test {
namespace {

struct Heads {
  Dim sequences, tokens;
  /// Among the product's.
  int64_t first, count, size;
  int64_t table_columns;
  DType table_type;
};

Value rotated(Layers& n, Value product, const ops::Rotary& op, const Heads& heads) {
  const Value columns = ops::slice_axis(n.b, product, 1, heads.first * heads.size, heads.count * heads.size);
  const Shape table = {1, heads.tokens, 1, heads.table_columns};
  Values inputs = {ops::reshape(n.b, columns, {heads.sequences, heads.tokens, heads.count, heads.size}),
                   n.input(table, heads.table_type), n.input(table, heads.table_type)};
  if (op.normalizes) inputs.push_back(n.constant({1, 1, 1, heads.size}));
  return n.b.add1(op, inputs);
}

TEST(WgmmaRotated, NormalisedHalvesWithManyTilesForEachBlock) {
  Layers n;
  const Dim tokens = n.b.symbol("tokens");
  const Value product = n.linear(ops::reshape(n.b, n.input({3, tokens, 72}), {tokens * 3, 72}), 5 * 128);
  const Value keys = rotated(n, product, {128, false, true, 1e-6}, {3, tokens, 1, 3, 128, 64, DType::f16});
  n.check({product, keys}, {{4001}, {1}, {50}, {0}}, "wgmma_rotated");
}

TEST(WgmmaRotated, SomeNeighboursInTheLastHeadsWithAnEpilogue) {
  Layers n(DType::bf16);
  const Value product = n.linear(n.input({2 * 2100, 40}), 5 * 64);
  const Value keys = rotated(n, product, {24, true}, {2, 2100, 3, 2, 64, 24, DType::f32});
  n.check({product, n.add(keys, n.input({2, 2100, 2, 64}))}, {{}}, "wgmma_rotated");
}

TEST(WgmmaRotated, HeadsOfSeveralChunks) {
  Layers n;
  const Value product = n.linear(n.input({6000, 40}), 3 * 256);
  n.check({product, rotated(n, product, {256, false}, {1, 6000, 0, 2, 256, 256, DType::f32})}, {{}}, "wgmma_rotated");
}

TEST(WgmmaRotated, AfterAFusedNorm) {
  Layers n;
  const Dim tokens = n.b.symbol("tokens", 1);
  const Value x = n.linear(ops::reshape(n.b, n.input({2, tokens, 64}), {tokens * 2, 64}), 136);
  const Value product = n.linear(n.b.add1(ops::Norm{{1}, 1e-6, false}, {x}), 6 * 64);
  const Value keys = rotated(n, product, {64, false}, {2, tokens, 2, 2, 64, 32, DType::f16});
  n.check({product, keys}, {{3001}, {7}}, "wgmma_norm");
}

}  // namespace
}  // namespace camshaft::core::test
