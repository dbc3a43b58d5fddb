// On a GPU, fusion turns these into `ops::FlexAttention`, whose layers are then judged by its own reference.
#include <cfloat>

#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class FlexAttention : public OpTest {
 protected:
  static constexpr int64_t kBatch = 3, kHeads = 2;

  Value heads(DType dtype, const Dim& length, int64_t depth = 32) {
    return input(dtype, {kBatch, kHeads, length, depth});
  }

  /// [B,1,1,S]: whether a key is within its sequence's length.
  Value within(const Dim& length, const std::vector<double>& lengths) {
    return ops::apply(b, Opcode::less, {ops::iota(b, length), cycling(i64, {std::ssize(lengths), 1, 1, 1}, lengths)});
  }
  /// [S,S]: the key's position less the query's.
  Value distances(const Dim& length) {
    return ops::apply(b, Opcode::sub, {ops::iota(b, length), ops::reshape(b, ops::iota(b, length), {length, 1})});
  }
  Value both(Value x, Value y) { return ops::apply(b, Opcode::bit_and, {x, y}); }
  Value mask(Value shown, double fill, Value kept = {}) {
    return ops::apply(b, Opcode::select, {shown, kept ? kept : ops::scalar(b, f32, 0), ops::scalar(b, f32, fill)});
  }

  void attend(const ops::Attention& op, DType dtype, const Dim& length, Value bias) {
    output(op, {heads(dtype, length), heads(dtype, length), heads(dtype, length), bias});
  }
  void check_fused(const std::vector<Ints>& symbols = {{}}) {
    check(symbols, {{"cuda", "", "block_mask"}, {"cuda", "sm_8", "attention_mma"}});
  }
};

TEST_F(FlexAttention, WindowAndPadding) {
  const Dim length = b.symbol("length", 1, 512);
  const Value is_near = ops::apply(b, Opcode::less, ops::apply(b, Opcode::abs, {distances(length)}), 40);
  attend({.scale = 0.3, .zero_masked_rows = true, .mask_level = -kInfinity}, f16, length,
         mask(both(is_near, within(length, {300, 37, 0})), -kInfinity));
  check_fused({{290}, {1}, {33}});
}

TEST_F(FlexAttention, FiniteMaskWithHolesAndRowsThatSeeNothing) {
  const Value holes = cycling(boolean, {1, 1, 1, 150}, {0, 0, 0, 1, 1, 0, 1}, 3);
  const Value is_earlier = ops::apply(b, Opcode::less_equal, distances(150), 0);
  attend({.scale = 0.3}, bf16, 150, mask(both(both(holes, is_earlier), within(150, {150, 70, 20})), -FLT_MAX));
  attend({.scale = 0.3, .causal = true}, f16, 150, mask(both(holes, within(150, {150, 70, 0})), -FLT_MAX));
  check_fused();
}

TEST_F(FlexAttention, SlopesAndATableBesideAMask) {
  const Value slopes =
      ops::apply(b, Opcode::mul, {weights(f32, {1, kHeads, 1, 1}, 0, 0.1), ops::cast(b, distances(131), f32)});
  attend({.scale = 0.3, .softcap = 3}, f16, 131, mask(within(131, {131, 64, 5}), -kInfinity, slopes));
  const Value table = ops::cast(b, weights(f16, {1, kHeads, 140, 140}), f32);
  attend({.scale = 0.3}, f16, 140, ops::apply(b, Opcode::add, {table, mask(within(140, {97, 140, 0}), -FLT_MAX)}));
  check_fused();
}

TEST_F(FlexAttention, BiasesForRowsAndColumns) {
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{5, 32}, {7, 14}, {5, 9}}) {
    const int64_t length = rows * columns;
    const Value by_row = input(f16, {1, kHeads, length, rows, 1}),
                by_column = input(f16, {1, kHeads, length, 1, columns});
    const Value sum = ops::apply(b, Opcode::add, {ops::cast(b, by_row, f32), ops::cast(b, by_column, f32)});
    attend({.scale = 0.3}, f16, length, ops::reshape(b, sum, {1, kHeads, length, length}));
  }
  check();
}

TEST_F(FlexAttention, ASumOfMatricesByRowsAndByColumnsWithMaskedQueries) {
  constexpr int64_t kLength = 141;
  const Value by_rows = ops::slice_axis(b, input(f16, {kBatch, kHeads, kLength, 2 * kLength}), 3, 7, kLength);
  const Value by_columns = ops::transpose(b, input(f16, {kBatch, kHeads, kLength, kLength}), {0, 1, 3, 2});
  const Value sum = ops::apply(b, Opcode::add, {ops::cast(b, by_rows, f32), ops::cast(b, by_columns, f32)});
  const Value keys = within(kLength, {141, 120, 20});
  attend({.scale = 0.3}, f16, kLength, mask(both(keys, ops::transpose(b, keys, {0, 1, 3, 2})), -FLT_MAX, sum));
  check_fused();
}

// So few rows are dropped that every packed row is defined.
TEST_F(FlexAttention, PackedTokens) {
  constexpr int64_t kSequences = 8, kLength = 128, kWidth = 64;
  const Value x = input(f16, {kSequences * kLength, 16});
  const Value is_late =
      ops::apply(b, Opcode::less_equal, {cycling(i64, {kSequences, 1, 1, 1}, {0, 0, 70, 0}), ops::iota(b, kLength)});
  const Value bias = mask(both(is_late, within(kLength, {128, 97, 128, 1, 128, 128, 128, 127})), -kInfinity);
  const auto project = [&](Value rows, int64_t width) {
    const Value projected = ops::matmul(b, rows, weights(f16, {width, kWidth}, -0.3, 0.3));
    return ops::transpose(b, ops::reshape(b, projected, {kSequences, kLength, 2, kWidth / 2}), {0, 2, 1, 3});
  };
  const ops::Attention op{.scale = 0.3, .zero_masked_rows = true};
  const Value attended = b.add1(op, {project(x, 16), project(x, 16), project(x, 16), bias});
  const Value rows = ops::reshape(b, ops::transpose(b, attended, {0, 2, 1, 3}), {kSequences * kLength, kWidth});
  output(op, {input(f16, {kSequences, 2, 3, kWidth / 2}), project(rows, kWidth), project(rows, kWidth), bias});
  check({{}}, {{"cuda", "", "pack_tokens"}});
}

}  // namespace
}  // namespace camshaft::core::test
