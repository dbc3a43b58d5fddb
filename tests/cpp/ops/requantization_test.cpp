// The maths after 8-bit products, in the forms that the CPU does in one pass, and those just outside them.
#include "ops/conv.h"
#include "ops/matmul.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Requantization : public OpTest {
 protected:
  Value times(Value x, double y) { return ops::apply(b, Opcode::mul, x, y); }
  Value plus(Value x, double y) { return ops::apply(b, Opcode::add, x, y); }
  Value by_column(Opcode opcode, Value x, double low, double high) {
    return ops::apply(b, opcode, {x, weights(b.dtype(x), {b.shape(x).back().value()}, low, high)});
  }
  Value real_sums(DType type, const Dim& rows, int64_t columns) {
    const Value sums = b.add1(ops::MatMul{}, {input(type, {rows, 64}, 0, 100), weights(i8, {64, columns}, -127, 128)});
    const Value scaled = by_column(Opcode::mul, ops::cast(b, by_column(Opcode::sub, sums, -999, 999), f32), 1e-3, 4e-3);
    return by_column(Opcode::add, scaled, -20, 20);
  }
  Value quantized(Value x, DType type, double zero_point) {
    return ops::cast(b, plus(ops::apply(b, Opcode::round, {x}), zero_point), type);
  }
  Value widened(Value x) { return plus(times(ops::cast(b, x, f32), 0.5), -7); }
  Value gated(Value x) {
    const Value gate = ops::apply(b, Opcode::relu, {plus(times(x, 0.01), 0.5)});
    return ops::apply(b, Opcode::mul, {x, ops::apply(b, Opcode::min, gate, 1)});
  }
};

TEST_F(Requantization, ResidualsClampsAndZeroPoints) {
  const Dim rows = b.symbol("rows");
  for (const int64_t columns : {5, 16, 24, 32, 152}) {
    const DType type = columns % 16 == 8 ? i8 : u8;
    const Value residual = by_column(Opcode::mul, ops::cast(b, input(type, {rows, columns}, 0, 100), f32), 0.5, 1);
    const Value sum = ops::apply(b, Opcode::add, {real_sums(type, rows, columns), residual});
    output(quantized(ops::apply(b, Opcode::relu, {sum}), type, 3));
  }
  const Value inner = widened(quantized(real_sums(u8, rows, 80), u8, 120));
  output(quantized(ops::apply(b, Opcode::add, {inner, input(f32, {rows, 80}, -50, 50)}), u8, 40));
  check({{70}, {1}});
}

TEST_F(Requantization, GatesAndWhatFollowsThem) {
  output(quantized(by_column(Opcode::mul, gated(real_sums(i8, 9, 72)), 0.5, 1), i8, -9));
  output(ops::apply(b, Opcode::gelu, {times(real_sums(u8, 9, 72), 0.01)}));
  const Value x = real_sums(u8, 9, 40);
  output(ops::apply(b, Opcode::add, {gated(x), x}));
  const ops::Conv depthwise{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}, 80};
  for (const bool gates : {false, true}) {
    const Value y = b.add1(depthwise, {input(f32, {1, 6, 7, 80}, -30, 30), weights(f32, {80, 3, 3, 1})});
    const Value biased = by_column(Opcode::add, y, -5, 5);
    output(gates ? gated(biased) : quantized(times(ops::apply(b, Opcode::relu, {biased}), 3), u8, 1));
  }
  check();
}

TEST_F(Requantization, NaNBecomesTheByteZero) {
  for (const DType type : {u8, i8}) {
    for (const double zero_point : {-5, 0, 40}) {
      const Value x = cycling(f32, {9, 1}, {kNaN, 900, -900, kInfinity, -kInfinity, 3.5, -0.25});
      const auto steps = [&] { return quantized(ops::matmul(b, x, weights(f32, {1, 91})), type, zero_point); };
      output(steps());
      output(widened(steps()));
    }
  }
  check();
}

TEST_F(Requantization, AnImageOnItsWayIntoAStem) {
  const Dim side = b.symbol("side", 7, 64);
  for (const DType type : {u8, i8}) {
    const Value image = ops::to_channels_last(b, input(f32, {2, 3, side, side}, -2, 2));
    const Value steps = quantized(times(image, 50), type, type == u8 ? 120 : 0);
    output(ops::Conv{{{2, 2}, {1, 1}, {3, 3}, {3, 3}}}, {steps, weights(i8, {16, 7, 7, 3}, -127, 128)});
  }
  check({{13}, {7}});
}

TEST_F(Requantization, AReluJustBeforeTheRounding) {
  const Dim images = b.symbol("images");
  const ops::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  for (const DType type : {u8, i8}) {
    const Value sums = b.add1(conv, {input(u8, {images, 12, 12, 16}, 0, 100), weights(i8, {16, 3, 3, 16}, -127, 128)});
    const Value scaled = by_column(Opcode::mul, ops::cast(b, sums, f32), 1e-3, 2e-3);
    output(ops::cast(b, ops::apply(b, Opcode::round, {ops::apply(b, Opcode::relu, {scaled})}), type));
  }
  check({{1}, {2}});
}

TEST_F(Requantization, MaxPoolingOfBytes) {
  const ops::Pool pool{ops::Pool::Kind::max, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}}};
  output(pool, {input(u8, {2, 9, 12, 64}, 0, 256)});
  output(pool, {input(i8, {1, 7, 7, 100}, -128, 128)});
  check({{}}, {{"cpu", "", "byte_pool"}});
}

}  // namespace
}  // namespace camshaft::core::test
