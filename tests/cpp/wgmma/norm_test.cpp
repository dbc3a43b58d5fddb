#include <gtest/gtest.h>

#include <cmath>

#include "backends/cuda/gemm/sm90/norm/norm_weights.h"
#include "layers.h"
#include "ops/make.h"
#include "ops/reduce.h"

namespace camshaft::core::test {
namespace {

Value times_columns(Layers& n, Value x, Opcode opcode, double low, double high) {
  const Tensor values = random_tensor(DType::f32, {n.b.shape(x).back().value()}, ++n.seed, low, high);
  return ops::apply(n.b, opcode, {x, n.b.constant(values)});
}

/// A layer norm, or without `center` an RMS norm, which has no shift.
Value norm(Layers& n, Value x, bool center = true, double epsilon = 1e-5) {
  const Value plain = n.b.add1(ops::Norm{{std::ssize(n.b.shape(x)) - 1}, epsilon, center}, {x});
  const Value gained = times_columns(n, ops::cast(n.b, plain, DType::f32), Opcode::mul, -0.5, 2);
  return ops::cast(n.b, center ? times_columns(n, gained, Opcode::add, -1, 1) : gained, n.dtype);
}

TEST(WgmmaNorm, BeforeABlockAtAnyRowCount) {
  Layers n;
  const Dim rows = n.b.symbol("rows", 0);
  const Value x = n.add(n.linear(n.input({rows, 512}), 200), n.input({rows, 200}));
  n.check({x, n.apply(Opcode::gelu, n.linear(norm(n, x), 136))}, {{70}, {1}, {333}, {0}}, "wgmma_norm");
}

TEST(WgmmaNorm, WhoseResultIsNeededLater) {
  Layers n;
  const Value y = norm(n, n.linear(n.input({2, 37, 384}), 840));
  n.check({y, n.linear(y, 75)}, {{}}, "wgmma_norm");
}

TEST(WgmmaNorm, ManyTilesForEachBlock) {
  Layers n;
  const Dim rows = n.b.symbol("rows", 1);
  const Value y = norm(n, n.add(n.linear(n.input({rows, 128}), 200), n.input({rows, 200})));
  n.check({y, n.linear(y, 256)}, {{30000}, {130}}, "wgmma_norm");
}

TEST(WgmmaNorm, RootMeanSquareInBrainFloatWithTheRowsAddedBack) {
  Layers n(DType::bf16);
  const Value x = n.linear(n.input({150, 40}), 96);
  n.check({n.add(n.linear(norm(n, x, false), 96), x)}, {{}}, "wgmma_norm");
}

TEST(WgmmaNorm, BetweenConvolutions) {
  Layers n;
  n.check({n.conv(norm(n, n.conv(n.input({2, 19, 23, 3}), 48, 3, 2)), 72, 1)}, {{}}, "wgmma_norm");
}

/// Rows of `offset` plus a product with weights of size `spread`.
void check_offset_rows(double offset, int64_t spread_divisor) {
  Layers n;
  const Value product = ops::matmul(n.b, n.input({90, 64}), n.constant({64, 256}, spread_divisor));
  const Value x =
      ops::cast(n.b, times_columns(n, ops::cast(n.b, product, DType::f32), Opcode::add, offset, offset), n.dtype);
  const Value y = norm(n, x, true, 1e-12);
  n.check({y, n.linear(y, 64)}, {{}}, "wgmma_norm");
}

TEST(WgmmaNorm, RowsWithALargeMean) { check_offset_rows(12, 64); }

TEST(WgmmaNorm, RowsThatAreFlatButForTheirLastBit) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    // Zeros and ones, picked from the input by an identity matrix, so that no row depends on how a sum is rounded.
    Layers n(dtype);
    Tensor identity(DType::f32, {256, 256});
    for (size_t i = 0; i < 256; ++i) identity.as<float>()[i * 257] = 1;
    const Value bits = ops::cast(n.b, n.input({70, 256}, DType::boolean), dtype);
    const Value picked = ops::cast(n.b, ops::matmul(n.b, bits, n.b.constant(convert(identity, dtype))), DType::f32);
    const double offset = dtype == DType::f16 ? 1500 : 200;
    const Value y = norm(n, ops::cast(n.b, times_columns(n, picked, Opcode::add, offset, offset), dtype));
    n.check({y, n.linear(y, 72)}, {{}}, "wgmma_norm");
  }
}

TEST(WgmmaNorm, FlatRows) { check_offset_rows(3, int64_t{1} << 60); }

TEST(NormWeights, CentredColumnsStillCancelAMeanOnceRoundedAtAnyGain) {
  constexpr int64_t kDepth = 768, kColumns = 20;
  const Tensor weights = random_tensor(DType::f16, {kColumns, kDepth}, 1, -0.04, 0.06);
  const std::vector<double> exact = to_doubles(weights);
  for (const float gain : {1e-7F, 1.F, 1e7F}) {
    const cuda::wgmma::Affine affine{std::vector<float>(kDepth, gain), std::vector<float>(kDepth, 2)};
    const auto folded = cuda::wgmma::fold(affine, true, {View::dense({kColumns, 1, 1, kDepth}), DType::f16}, weights);
    const std::vector<double> rounded = to_doubles(folded.weights);
    for (size_t column = 0; column < kColumns; ++column) {
      double total = 0, rounded_total = 0;
      for (size_t row = 0; row < kDepth; ++row) total += exact[column * kDepth + row];
      for (size_t row = 0; row < kDepth; ++row) {
        const double weight = rounded[row * kColumns + column] * folded.unscale / gain;
        ASSERT_NEAR(weight, exact[column * kDepth + row] - total / kDepth, 0.055 * 0x1p-10);
        rounded_total += weight;
      }
      EXPECT_NEAR(rounded_total, 0, 6e-5);
      EXPECT_NEAR(folded.shift.as<float>()[column], 2 * total, 1e-5);
    }
  }
}

}  // namespace
}  // namespace camshaft::core::test
