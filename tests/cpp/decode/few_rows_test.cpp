// Products of a few rows, with the norms before them and the gates after them.
#include <cmath>

#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class FewRows : public OpTest {
 protected:
  struct Packing {
    int64_t bits, group_size;
    DType scales;
    std::optional<DType> zero_points = {};
  };

  /// With weights as PyTorch stores them, or packed if `packing_` is set.
  Value linear(Value x, int64_t columns) {
    const int64_t depth = b.shape(x).back().value();
    const double bound = 2 / std::sqrt(depth);
    if (!packing_)
      return ops::matmul(b, x, ops::transpose(b, weights(b.dtype(x), {columns, depth}, -bound, bound), {1, 0}));
    const Ints groups = {columns, depth / packing_->group_size};
    const double steps = 1 << packing_->bits;
    Values inputs = {x, weights(u8, {columns, depth * packing_->bits / 8}, 0, 256),
                     weights(packing_->scales, groups, -2 * bound / steps, 2 * bound / steps)};
    if (packing_->zero_points) inputs.push_back(weights(*packing_->zero_points, groups, 0, steps));
    return b.add1(ops::QuantizedMatMul{packing_->bits, packing_->group_size}, inputs);
  }

  Value norm(Value x, bool center, DType to) {
    const Value plain = b.add1(ops::Norm{{1}, 1e-5, center}, {x});
    const Ints columns = {b.shape(x)[1].value()};
    Value y = ops::apply(b, Opcode::mul, {plain, weights(b.dtype(x), columns, 0.5, 2)});
    if (center) y = ops::apply(b, Opcode::add, {y, weights(b.dtype(x), columns)});
    return ops::cast(b, y, to);
  }

  Value gated(Value gate, Value up) { return ops::apply(b, Opcode::mul, {ops::apply(b, Opcode::silu, {gate}), up}); }

  Value gated_pair(Value x, int64_t columns) {
    const Value gate = linear(x, columns);
    return gated(gate, linear(x, columns));
  }

  Value gated_halves(Value x, int64_t columns) {
    const Value both = ops::apply(b, Opcode::add, {linear(x, 2 * columns), weights(b.dtype(x), {2 * columns})});
    return gated(ops::slice_axis(b, both, 1, 0, columns), ops::slice_axis(b, both, 1, columns, columns));
  }

  void run(const std::vector<Ints>& symbols = {{}}) { check(symbols, {{"cuda", "", "few_rows"}}); }

  std::optional<Packing> packing_;
};

TEST_F(FewRows, OneRowOfEachType) {
  for (const DType dtype : {f16, bf16, f32}) output(with_epilogue(linear(input(dtype, {1, 1000}), 203)));
  run();
}

TEST_F(FewRows, AnyNumberOfRows) {
  const Dim rows = b.symbol("rows");
  output(with_epilogue(linear(input(f16, {rows, 520}), 72)));
  output(linear(scattered(f32, {11, 136}), 40));
  run({{7}, {1}, {37}, {0}});
}

TEST_F(FewRows, WeightsThatAreStoredByRows) {
  output(ops::matmul(b, input(f16, {2, 2, 264}), weights(f16, {1, 264, 50})));
  run();
}

TEST_F(FewRows, LongRowsAndManyColumns) {
  const Dim rows = b.symbol("rows", 1, 64);
  output(linear(input(f16, {rows, 6152}), 48));
  output(linear(input(f16, {rows, 64}), 20011));
  run({{20}, {3}});
}

TEST_F(FewRows, AfterANorm) {
  const Dim rows = b.symbol("rows", 1, 8);
  output(with_epilogue(linear(norm(input(f32, {rows, 1096}), false, f16), 90)));
  const Value kept = norm(input(f32, {rows, 264}, 3, 5), true, f32);
  output(linear(kept, 32));
  output(kept);
  run({{5}, {8}, {1}});
}

TEST_F(FewRows, ANormOfManyRows) {
  const Dim rows = b.symbol("rows", 1, 64);
  output(linear(norm(input(bf16, {rows, 2048}), true, bf16), 80));
  output(gated_pair(norm(input(f16, {rows, 1024}), false, f16), 512));
  run({{19}, {33}});
}

TEST_F(FewRows, Gates) {
  output(gated_pair(norm(input(f16, {1, 576}), false, f16), 200));
  output(gated_halves(norm(input(f16, {12, 192}), false, f16), 48));
  output(linear(ops::apply(b, Opcode::tanh, {input(f16, {3, 328})}), 24));
  run();
}

TEST_F(FewRows, FourBitWeights) {
  packing_ = {4, 32, f16};
  output(gated_pair(norm(input(f16, {1, 576}), false, f16), 200));
  output(with_epilogue(linear(input(f16, {20, 2080}), 43)));
  packing_ = {4, 128, f32, u8};
  output(gated_halves(norm(input(f16, {3, 384}), false, f16), 48));
  output(linear(input(bf16, {2, 640}), 32));
  packing_ = {4, 96, bf16};
  output(linear(input(bf16, {9, 288}), 32));
  run();
}

TEST_F(FewRows, EightBitWeights) {
  packing_ = {8, 32, f16};
  output(linear(norm(input(f16, {4, 576}), true, f16), 50));
  packing_ = {8, 208, f32, u8};
  for (const DType dtype : {f16, bf16, f32}) output(linear(input(dtype, {2, 208}), 33));
  run();
}

TEST_F(FewRows, PackedWeightsThatTensorCoresCannotTake) {
  packing_ = {4, 16, f16, u8};
  output(linear(input(f16, {3, 352}), 20));
  packing_ = {4, 32, f32, f32};
  output(linear(norm(input(f32, {1, 320}), false, f32), 40));
  run();
}

TEST_F(FewRows, PackedWeightsForManyRows) {
  const Dim rows = b.symbol("rows");
  packing_ = {4, 32, f16, u8};
  output(with_epilogue(linear(input(f16, {rows, 288}), 136)));
  packing_ = {8, 64, f32};
  output(linear(input(f32, {rows, 128}), 40));
  check({{150}, {1}}, {{"cuda", "", "unpacked_product"}});
}

TEST_F(FewRows, WeightsThatAPromptReadsAsTheyLie) {
  const Dim rows = b.symbol("rows");
  const Value stored = ops::transpose(b, input(f16, {328, 200}, -0.1, 0.1), {1, 0});
  output(with_epilogue(ops::matmul(b, input(f16, {rows, 200}), stored)));
  check({{2100}, {3}}, {{"cuda", "sm_90", "wgmma"}});
}

}  // namespace
}  // namespace camshaft::core::test
