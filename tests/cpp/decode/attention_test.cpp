// Attention for a few queries, and the rotation and cache updates before it.
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/rotary.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class DecodeAttention : public OpTest {
 protected:
  struct Sizes {
    Dim batch;
    int64_t heads, groups;
    Dim queries, keys;
    int64_t depth, value_depth = depth;
  };

  void attend(ops::Attention op, DType dtype, const Sizes& s, const std::vector<double>& lengths = {},
              Value bias = {}) {
    Values inputs = {input(dtype, {s.batch, s.heads, s.queries, s.depth}, -2, 2),
                     input(dtype, {s.batch, s.groups, s.keys, s.depth}),
                     input(dtype, {s.batch, s.groups, s.keys, s.value_depth})};
    if (bias) inputs.push_back(bias);
    op.key_lengths = !lengths.empty();
    if (op.key_lengths) inputs.push_back(cycling(i32, {s.batch, 1, 1, 1}, lengths));
    output(op, inputs);
  }

  /// One token's queries, keys and values come from one row, as a merged projection leaves them.
  void step(DType dtype, const Sizes& s, const std::optional<ops::Rotary>& rotary, int64_t angles,
            const std::vector<double>& positions, int64_t window = 0) {
    const Value row = input(dtype, {s.batch, 1, s.heads + 2 * s.groups, s.depth}, -2, 2);
    const Value cos = input(f32, {s.batch, 1, 1, angles}), sin = input(f32, {s.batch, 1, 1, angles});
    const auto heads = [&](int64_t first, int64_t count, bool rotates) {
      Value x = ops::slice_axis(b, row, 2, first, count);
      if (rotates && rotary) {
        Values inputs = {x, cos, sin};
        if (rotary->normalizes) inputs.push_back(weights(dtype, {1, 1, 1, s.depth}, 0.5, 2));
        x = b.add1(*rotary, inputs);
      }
      return ops::transpose(b, x, {0, 2, 1, 3});
    };
    const Value position = cycling(i32, {s.batch, 1, 1, 1}, positions);
    // A temporary is updated in place, as state is. As an output, their source is made before the other layers.
    const auto cache = [&] { return ops::apply(b, Opcode::neg, {input(dtype, {s.batch, s.groups, s.keys, s.depth})}); };
    const Value keys = cache(), values = cache();
    output(ops::apply(b, Opcode::add, {keys, values}));
    const ops::Scatter write{.from = {0, 1, ops::kIndexed, 3}, .unique_indices = true};
    std::vector<double> lengths = positions;
    for (double& length : lengths) length += 1;
    output(ops::Attention{.scale = 0.2, .causal = true, .key_lengths = true, .window = window},
           {heads(0, s.heads, true), b.add1(write, {keys, heads(s.heads, s.groups, true), position}),
            b.add1(write, {values, heads(s.heads + s.groups, s.groups, false), position}),
            cycling(i32, {s.batch, 1, 1, 1}, lengths)});
  }

  void run(const std::vector<Ints>& symbols = {{}}) { check(symbols, {{"cuda", "", "decode_attention"}}); }
};

TEST_F(DecodeAttention, OneQueryOfEachType) {
  for (const DType dtype : {f16, bf16, f32}) attend({.scale = 0.125}, dtype, {1, 8, 2, 1, 333, 64});
  run();
}

TEST_F(DecodeAttention, LengthsThatDifferByRow) {
  const ops::Attention op{.scale = 0.1, .causal = true, .zero_masked_rows = true};
  attend(op, f16, {b.symbol("batch"), 6, 2, 1, 700, 128}, {700, 1, 0, 17, 9000, 512, -3});
  run({{2}, {7}, {0}});
}

TEST_F(DecodeAttention, SeveralQueriesInAWindow) {
  const Dim queries = b.symbol("queries", 1, 40);
  attend({.scale = 0.3, .causal = true, .window = 50, .softcap = 2}, f16, {2, 4, 1, queries, 300, 40, 24}, {290, 44});
  attend({.scale = -0.3, .window = 21}, f32, {1, 2, 2, queries, 90, 16});
  run({{3}, {1}, {37}});
}

TEST_F(DecodeAttention, ABiasAndAnyNumberOfKeys) {
  const Dim keys = b.symbol("keys");
  attend({.scale = 1}, f16, {2, 3, 3, 1, keys, 32}, {}, input(f32, {1, 3, 1, keys}, -4, 4));
  const Value mask = cycling(f16, {2, 1, 2, keys}, {0, -65504, -kInfinity, 0.5, 0});
  attend({.scale = 0.2, .mask_level = -60000}, f16, {2, 2, 1, 2, keys, 32}, {}, mask);
  run({{2500}, {5}, {0}});
}

TEST_F(DecodeAttention, ManyHeadsShareDeepKeys) {
  attend({.scale = 0.06, .causal = true}, bf16, {1, 20, 1, 1, 200, 256}, {150});
  run();
}

TEST_F(DecodeAttention, AStepThatRotatesAndUpdatesItsCaches) {
  step(f16, {b.symbol("batch", 1, 8), 8, 2, 1, 400, 64}, ops::Rotary{.rotated = 64}, 64, {399, 0, 16, 255});
  run({{2}, {4}});
}

TEST_F(DecodeAttention, AStepWithNormsAndPartialRotation) {
  const ops::Rotary rotary{.rotated = 48, .interleaved = true, .normalizes = true, .epsilon = 1e-6};
  step(f32, {2, 3, 1, 1, 100, 72}, rotary, 24, {70, 3}, 32);
  run();
}

TEST_F(DecodeAttention, AStepThatOnlyUpdatesItsCaches) {
  step(bf16, {1, 5, 5, 1, 64, 64}, std::nullopt, 2, {40});
  run();
}

class UniqueScatter : public OpTest {};

TEST_F(UniqueScatter, InPlaceAndCopying) {
  const Dim tokens = b.symbol("tokens", 0, 5);
  const Value positions = cycling(i64, {2, 1, tokens, 1}, {7, -1, 0, 3, 12});
  using enum ops::Scatter::Combine;
  for (const auto& [dtype, combine] : {std::pair(f16, replace), {f32, add}, {i8, max}}) {
    const ops::Scatter op{{0, 1, ops::kIndexed, 3}, combine, true};
    const Value data = input(dtype, {2, 3, 20, 24}), updates = input(dtype, {2, 3, tokens, 24});
    output(op, {data, updates, positions});
    output(ops::apply(b, Opcode::abs, {b.add1(op, {ops::apply(b, Opcode::neg, {data}), updates, positions})}));
  }
  check({{5}, {1}, {0}});
}

}  // namespace
}  // namespace camshaft::core::test
