#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "layers.h"
#include "ops/make.h"
#include "ops/matmul.h"

namespace camshaft::core::test {
namespace {

/// Attends with the thirds of `projected` that `order` names, as queries, keys and values.
void check_attention(Layers& n, Value projected, const Dim& batch, const Dim& length, const ops::Attention& op,
                     Value bias = {}, const std::vector<Ints>& symbols = {{}}, const Ints& order = {0, 1, 2}) {
  const int64_t width = n.b.shape(projected).back().value() / 3;
  Values inputs;
  for (const int64_t third : order) {
    const Value columns = ops::slice_axis(n.b, projected, 1, third * width, width);
    inputs.push_back(ops::transpose(n.b, ops::reshape(n.b, columns, {batch, length, width / 64, 64}), {0, 2, 1, 3}));
  }
  if (bias) inputs.push_back(bias);
  n.check({n.b.add1(op, inputs)}, symbols, "attention_projected");
}

Value random_mask(Layers& n, const Shape& shape, double fill) {
  const Value shown = n.input(shape, DType::boolean);
  return ops::apply(n.b, Opcode::select, {shown, ops::scalar(n.b, DType::f32, 0), ops::scalar(n.b, DType::f32, fill)});
}

TEST(ProjectedAttention, MaskedWithManyTilesForEachBlock) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value projected = n.linear(ops::reshape(n.b, n.input({batch, 128, 72}), {batch * 128, 72}), 9 * 64);
  check_attention(n, projected, batch, 128, {.scale = 0.3}, random_mask(n, {batch, 1, 1, 128}, -FLT_MAX), {{3}, {91}});
}

TEST(ProjectedAttention, CausalAtAnyLength) {
  Layers n(DType::bf16);
  const Dim length = n.b.symbol("length", 1, 128);
  const Value projected = n.linear(ops::reshape(n.b, n.input({3, length, 400}), {length * 3, 400}), 6 * 64);
  check_attention(n, projected, 3, length, {.scale = 0.3, .causal = true}, {}, {{77}, {1}, {128}, {64}}, {2, 0, 1});
}

TEST(ProjectedAttention, ShortSequencesWithATable) {
  Layers n;
  const Value projected = n.linear(n.input({5 * 50, 40}), 3 * 64);
  check_attention(n, projected, 5, 50, {.scale = 0.3}, n.constant({1, 1, 50, 50}));
}

TEST(ProjectedAttention, OfBytesWithAScaleForEachRow) {
  Layers n(DType::f32);
  const Value weights = n.b.constant(random_tensor(DType::i8, {272, 6 * 64}, ++n.seed, -128, 128));
  const Value sums = ops::cast(n.b, ops::matmul(n.b, n.input({300, 272}, DType::i8), weights), DType::f32);
  const Value by_row = ops::apply(n.b, Opcode::mul, {sums, n.input({300, 1})});
  const Value scaled = n.add_bias(ops::apply(n.b, Opcode::mul, {by_row, n.constant({6 * 64}, 1 << 28)}));
  check_attention(n, ops::cast(n.b, scaled, DType::f16), 3, 100, {.scale = 0.3, .zero_masked_rows = true},
                  random_mask(n, {3, 1, 100, 100}, -INFINITY));
}

}  // namespace
}  // namespace camshaft::core::test
