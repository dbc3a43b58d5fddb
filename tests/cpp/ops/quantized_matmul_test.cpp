#include "ops/quantized_matmul.h"

#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class QuantizedMatMul : public OpTest {
 protected:
  Value product(const ops::QuantizedMatMul& op, Value x, int64_t columns, DType scales = f16,
                std::optional<DType> zero_points = {}) {
    const int64_t depth = b.shape(x)[1].value();
    const Ints groups = {columns, depth / op.group_size};
    const double steps = 1 << op.bits;
    Values inputs = {x, weights(u8, {columns, depth * op.bits / 8}, 0, 256),
                     weights(scales, groups, -1 / steps, 1 / steps)};
    if (zero_points) inputs.push_back(weights(*zero_points, groups, 0, steps));
    return b.add1(op, inputs);
  }
};

TEST_F(QuantizedMatMul, TheLowHalfOfAByteComesFirst) {
  const Value x = b.input("x", {f32, {1, 4}});
  const Value packed = b.constant(tensor_of_ints(u8, {1, 2}, Ints{0xa9, 0x0f}));
  const Value scales = b.constant(tensor_of_doubles(f16, {1, 2}, std::vector{1.0, 0.5}));
  const ops::QuantizedMatMul op{4, 2};
  b.output("whole", b.add1(op, {x, packed, scales}));
  b.output("parts", op.decompose(b, {x, packed, scales})[0]);
  const Tensor input = tensor_of_doubles(f32, {1, 4}, std::vector{1.0, 10.0, 100.0, 1000.0});
  for (const Tensor& result : run_reference(b.finish(), {input})) EXPECT_EQ(to_doubles(result)[0], 1 + 20 + 350 - 4000);
}

TEST_F(QuantizedMatMul, FourBits) {
  const Dim rows = b.symbol("rows", 0, 128);
  output(with_epilogue(product({4, 32}, input(f32, {rows, 192}), 70)));
  output(with_epilogue(product({4, 64}, input(f16, {rows, 256}), 48, f16, u8)));
  check({{1}, {3}, {37}, {0}});
}

TEST_F(QuantizedMatMul, EightBits) {
  const Dim rows = b.symbol("rows", 0, 128);
  output(with_epilogue(product({8, 32}, input(f32, {rows, 96}), 35, f32, u8)));
  output(product({8, 128}, input(bf16, {rows, 256}), 32, bf16));
  check({{37}, {1}, {4}});
}

TEST_F(QuantizedMatMul, RoundedActivations) {
  const Dim rows = b.symbol("rows", 0, 512);
  output(with_epilogue(product({4, 32, 16}, input(f32, {rows, 160}), 70)));
  output(product({4, 48, 8}, input(f16, {rows, 96}), 5, f32, u8));
  output(product({8, 32, 16}, input(f32, {rows, 96}), 36, bf16));
  output(product({8, 256, 16}, input(f32, {rows, 768}), 9, f16, u8));
  check({{2}, {1}, {8}, {23}, {270}});
}

TEST_F(QuantizedMatMul, LongSumsAndManyColumns) {
  const Dim rows = b.symbol("rows", 1, 16);
  output(product({4, 96, 16}, input(f32, {rows, 2880}), 20));
  output(product({4, 96}, input(f32, {rows, 2880}), 20, f16, f16));
  output(with_epilogue(product({4, 16, 16}, input(f32, {rows, 16}), 4200)));
  check({{1}, {9}});
}

TEST_F(QuantizedMatMul, OddGroupsAndAnyStrides) {
  output(product({4, 16}, scattered(f32, {5, 48}), 9, f32, f32));
  output(product({4, 6}, input(f32, {2, 18}), 3));
  output(product({8, 7}, input(f16, {3, 7}), 17, f16, f16));
  check();
}

}  // namespace
}  // namespace camshaft::core::test
