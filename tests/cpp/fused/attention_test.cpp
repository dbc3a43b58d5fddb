#include <gtest/gtest.h>

#include <limits>

#include "fused/layers.h"
#include "ops/matmul.h"
#include "ops/rotary.h"

namespace camshaft::core::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Attention between [batch, length, heads x depth] tensors that are slices of one projection.
Value packed_attention(Layers& g, const Dim& batch, const Dim& length, int64_t heads, int64_t depth,
                       const ops::Attention& op, const Shape& bias = {}) {
  const Value packed = g.input({batch, length, 3 * heads, depth});
  Values inputs;
  for (int64_t part = 0; part < 3; ++part) {
    inputs.push_back(ops::transpose(g.b, ops::slice_axis(g.b, packed, 2, part * heads, heads), {0, 2, 1, 3}));
  }
  if (!bias.empty()) inputs.push_back(g.input(bias));
  return ops::transpose(g.b, g.b.add1(op, inputs), {0, 2, 1, 3});
}

/// A bias in which the first row, and every third key of the others, is `masked`.
auto masking(size_t position, DType dtype, double masked) {
  return [=](size_t input, const Ints& shape) -> std::optional<Tensor> {
    if (input != position) return std::nullopt;
    std::vector<double> values = to_doubles(random_tensor(dtype, shape, 7));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (i < shape.back() || i % shape.back() % 3 == 0) values[i] = masked;
    }
    return tensor_of_doubles(dtype, shape, values);
  };
}

TEST(Attention, PackedProjectionWithKeyMask) {
  Layers g(DType::f16);
  Case test = g.finish(packed_attention(g, 2, 128, 2, 64, {.scale = 0.5}, {2, 1, 1, 128}), "attention_mma");
  test.input = masking(1, DType::f16, -kInfinity);
  check_all_tactics(test);
}

TEST(Attention, RaggedLengthWithoutBias) {
  Layers g(DType::f16);
  g.check(packed_attention(g, 1, 197, 2, 64, {.scale = 1}), "attention_mma");
}

TEST(Attention, DynamicBatchAndLength) {
  Layers g(DType::bf16);
  const Dim batch = g.b.symbol("batch", 1), length = g.b.symbol("length", 1);
  const Value y =
      packed_attention(g, batch, length, 2, 32, {.scale = 0.7, .zero_masked_rows = true}, {batch, 1, length, length});
  Case test = g.finish(y, "attention_mma", {{2, 70}, {1, 1}, {3, 16}, {1, 300}});
  test.input = masking(1, DType::bf16, -kInfinity);
  check_all_tactics(test);
}

TEST(Attention, WindowsWithHugeFiniteBias) {
  Layers g(DType::f16);
  const Shape shape = {3, 2, 49, 40};
  const Value y = g.b.add1(ops::Attention{.scale = 0.3},
                           {g.input(shape), g.input(shape), g.input(shape), g.input({1, 2, 49, 49}, DType::f32)});
  Case test = g.finish(y, "attention_mma");
  test.input = masking(3, DType::f32, std::numeric_limits<float>::lowest());
  check_all_tactics(test);
}

TEST(Attention, CausalWithGroupedHeads) {
  Layers g(DType::f16);
  const Dim queries = g.b.symbol("queries", 1), keys = g.b.symbol("keys", 1);
  const Value q = g.input({1, 4, queries, 128}), k = g.input({1, 2, keys, 128}), v = g.input({1, 2, keys, 64});
  g.check(g.b.add1(ops::Attention{.scale = 0.4, .causal = true}, {q, k, v}), "attention_mma",
          {{150, 150}, {1, 333}, {40, 21}});
}

TEST(Attention, DeepHeadsWithTransposedKeysAndNegativeScale) {
  Layers g(DType::f16);
  const Value q = g.input({1, 1, 20, 256}), k = ops::transpose(g.b, g.input({1, 1, 256, 75}), {0, 1, 3, 2});
  g.check(g.b.add1(ops::Attention{.scale = -0.2}, {q, k, g.input({1, 1, 75, 200})}), "attention_mma");
}

TEST(Attention, DepthsThatAreNoMultipleOfEight) {
  for (const int64_t depth : {36, 26, 13}) {
    Layers g(DType::f16);
    g.check(packed_attention(g, 2, 90, 2, depth, {.scale = 0.4}), "attention_mma");
  }
}

TEST(Attention, HeadsOfUpTo512) {
  for (const auto& [depth, value_depth] : {std::pair{512, 512}, {320, 264}}) {
    Layers g(DType::f16);
    const Values inputs = {g.input({1, 1, 70, depth}), g.input({1, 1, 100, depth}), g.input({1, 1, 100, value_depth})};
    g.check(g.b.add1(ops::Attention{.scale = 0.1}, inputs), "attention_mma");
  }
}

// Each block of the Hopper kernel then takes several work items.
TEST(Attention, ManyHeads) {
  Layers g(DType::f16);
  g.check(packed_attention(g, 9, 136, 16, 8, {.scale = 0.8, .causal = true}), "attention_mma");
}

TEST(Attention, Fp8) {
  Layers g(DType::f8e4m3);
  const Dim keys = g.b.symbol("keys", 1, 4096);
  const Values inputs = {g.input({2, 2, 90, 128}), g.input({2, 1, keys, 128}), g.input({2, 1, keys, 96})};
  g.check(g.b.add1(ops::Attention{.scale = 0.3}, inputs), "attention_plain", {{300}, {7}});
}

TEST(Attention, AcrossChannels) {
  Layers g(DType::f16);
  const Value x = ops::transpose(g.b, g.input({2, 196, 2, 48}), {0, 2, 3, 1});
  g.check(g.b.add1(ops::Attention{.scale = 0.1}, {x, x, x}), "attention_mma");
}

TEST(Attention, AcrossChannelsAndBack) {
  Layers g(DType::f16);
  const Value x = ops::transpose(g.b, g.input({2, 37, 2, 40}), {0, 2, 3, 1});
  const Value y = ops::reshape(g.b, g.b.add1(ops::Attention{.scale = 0.2}, {x, x, x}), {2, 80, 37});
  g.check(g.pointwise(ops::reshape(g.b, ops::transpose(g.b, y, {0, 2, 1}), {1, 1, 74, 80}), 8), "attention_mma");
}

TEST(Attention, QuantisesItsResult) {
  Layers g(DType::f16);
  const Value x = g.input({2, 3, 70, 64}), y = ops::cast(g.b, g.b.add1(ops::Attention{}, {x, x, x}), DType::f32);
  g.check(ops::cast(g.b, ops::apply(g.b, Opcode::mul, y, 300), DType::f8e4m3), "attention_mma");
}

/// Attention whose queries are a slice of a projection, rotated by tables of `table_columns` for each token.
Value with_rotated_queries(Layers& g, const Shape& shape, const ops::Rotary& rotary, int64_t table_columns) {
  const Dim &batch = shape[0], &length = shape[1], &heads = shape[2], &depth = shape[3];
  const Value packed = g.input({batch, length, heads * 3, depth});
  const auto part = [&](int64_t index) { return ops::slice_axis(g.b, packed, 2, heads * index, heads); };
  const Shape table = {1, length, 1, table_columns};
  Values inputs = {part(0), g.input(table, DType::f32), g.input(table)};
  if (rotary.normalizes) inputs.push_back(g.weights({1, 1, 1, depth.value()}));
  inputs = {g.b.add1(rotary, inputs), part(1), part(2)};
  for (Value& input : inputs) input = ops::transpose(g.b, input, {0, 2, 1, 3});
  return g.b.add1(ops::Attention{.scale = 0.2, .causal = rotary.normalizes}, inputs);
}

TEST(Attention, NormalisesAndRotatesItsQueries) {
  Layers g(DType::f16);
  const Value y = with_rotated_queries(g, {2, g.b.symbol("length", 1), 2, 128}, {128, false, true, 1e-6}, 128);
  g.check(y, "attention_mma", {{150}, {1}});
}

TEST(Attention, RotatesSomeNeighboursInManyHeads) {
  Layers g(DType::bf16);
  g.check(with_rotated_queries(g, {20, 24, 16, 48}, {32, true}, 16), "attention_mma");
}

TEST(Attention, Fp32WithOddDepths) {
  Layers g(DType::f32);
  const Values inputs = {g.input({2, 3, 37, 26}), g.input({2, 1, 70, 26}), g.input({2, 1, 70, 35}),
                         g.input({1, 3, 37, 70})};
  Case test = g.finish(g.b.add1(ops::Attention{.scale = 0.9, .causal = true}, inputs), "attention_plain");
  test.input = masking(3, DType::f32, -kInfinity);
  check_all_tactics(test);
}

}  // namespace
}  // namespace camshaft::core::test
