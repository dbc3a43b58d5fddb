#include "ops/quantize_rows.h"

#include "ops/matmul.h"
#include "ops/reduce.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class QuantizeRows : public OpTest {
 protected:
  void check_fused(const std::vector<Ints>& symbols) {
    check(symbols, {{"cpu", "", "quantize_rows"}, {"cuda", "", "quantize_rows"}});
  }
};

TEST_F(QuantizeRows, EveryBlockAndType) {
  const Dim rows = b.symbol("rows");
  output(ops::QuantizeRows{i8, 32}, {input(f16, {rows, 768})});
  output(ops::QuantizeRows{i8, 16}, {input(f32, {rows, 48}), weights(f32, {1, 48}, 0.5, 2)});
  output(ops::QuantizeRows{i8, 8}, {input(bf16, {rows, 72}, 0, 3)});
  output(ops::QuantizeRows{i8, 1}, {input(f32, {rows, 37})});
  output(ops::QuantizeRows{f8e4m3, 1}, {input(f16, {rows, 132})});
  check_fused({{9}, {1}, {0}, {150}});
}

TEST_F(QuantizeRows, StridedLongAndZeroRows) {
  output(ops::QuantizeRows{i8, 32}, {scattered(f32, {5, 64}), scattered(f32, {1, 64})});
  output(ops::QuantizeRows{i8, 32}, {input(f16, {2, 14336})});
  output(ops::QuantizeRows{i8, 1}, {input(f32, {2, 4099})});
  output(ops::QuantizeRows{i8, 8}, {cycling(f32, {4, 8}, {0, 1e-44, 3e38, -1}, 8)});
  check_fused({{}});
}

TEST_F(QuantizeRows, AfterANormOrMaths) {
  const Dim length = b.symbol("length", 1, 64);
  const auto quantize = [&](Value x) { output(ops::QuantizeRows{i8, 32}, {ops::reshape(b, x, {2 * length, 96})}); };
  const auto norm = [&](DType dtype, bool centres) {
    const Value normed = b.add1(ops::Norm{{2}, 1e-5, centres}, {input(dtype, {2, length, 96})});
    return ops::apply(b, Opcode::mul, {normed, weights(dtype, {96}, 0.5, 2)});
  };
  const Value kept = norm(f16, true);
  quantize(kept);
  output(kept);
  quantize(norm(f32, false));
  const Value gate = ops::apply(b, Opcode::silu, {input(f16, {2, length, 96})});
  quantize(ops::apply(b, Opcode::mul, {gate, input(f16, {2, length, 96})}));
  check_fused({{7}, {1}, {64}});
}

TEST_F(QuantizeRows, FeedsAProduct) {
  const Dim rows = b.symbol("rows");
  const Values quantized = b.add(ops::QuantizeRows{i8, 32}, {input(f16, {rows, 128})});
  const Value sums = b.add1(ops::MatMul{}, {quantized[1], weights(i8, {128, 192}, -127, 128)});
  const Value by_column = ops::apply(b, Opcode::mul, {ops::cast(b, sums, f32), weights(f32, {192}, 0.01, 0.02)});
  output(ops::cast(b, ops::apply(b, Opcode::mul, {by_column, quantized[0]}), f16));
  check({{130}, {1}});
}

TEST(Rotation, KeepsProductsAndSpreadsAMean) {
  std::vector<float> ones(32, 1), ramp(32);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<float>(i);
  ops::QuantizeRows::rotate(ones, 32);
  ops::QuantizeRows::rotate(ramp, 32);
  float sum = 0;
  for (size_t i = 0; i < ramp.size(); ++i) {
    sum += ones[i] * ramp[i];
    EXPECT_LE(std::abs(ones[i]), 8);
  }
  EXPECT_EQ(sum, 32 * 31 * 16);
}

}  // namespace
}  // namespace camshaft::core::test
