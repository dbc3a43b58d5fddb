#include <gtest/gtest.h>

#include <cmath>

#include "layers.h"
#include "ops/make.h"

namespace camshaft::core::test {
namespace {

/// Layers as quantisation leaves them: an integer product, scaled in FP32 and rounded to 8 bits again.
struct Quantized : Layers {
  Quantized() : Layers(DType::f32) {}

  Value weights(const Ints& shape) { return b.constant(random_tensor(DType::i8, shape, ++seed, -128, 128)); }
  Value scaled(Value sums, int64_t depth) {
    const double scale = 0.1 / std::sqrt(static_cast<double>(depth));
    const Value scales =
        b.constant(random_tensor(DType::f32, {b.shape(sums).back().value()}, ++seed, scale, 2 * scale));
    return add_bias(ops::apply(b, Opcode::mul, {ops::cast(b, sums, DType::f32), scales}));
  }
  Value product(Value x, int64_t columns, int64_t taps = 1, int64_t stride = 1) {
    const int64_t channels = b.shape(x).back().value();
    const Shape padding(2, taps / 2);
    const ops::Conv conv{{{stride, stride}, {1, 1}, padding, padding}};
    return scaled(b.add1(conv, {x, weights({columns, taps, taps, channels})}), taps * taps * channels);
  }
  Value plus(Value x, Value residual) {
    return add(x, ops::map(b, {residual}, [](Expr& e, std::span<const Reg> in) {
                 return e.apply(Opcode::mul, e.cast(in[0], DType::f32), e.constant(DType::f32, 1.37));
               }));
  }
  Value rounded(Value x, DType to, double lowest, double highest) {
    const Value above = ops::apply(b, Opcode::max, apply(Opcode::round, x), lowest);
    return ops::cast(b, ops::apply(b, Opcode::min, above, highest), to);
  }
};

TEST(WgmmaEightBit, ExpansionAndNextReduction) {
  Quantized n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value expanded = n.product(n.input({batch, 14, 13, 64}, DType::u8), 256);
  const Value sum = n.rounded(n.plus(expanded, n.input({batch, 14, 13, 256}, DType::i8)), DType::u8, 0, 255);
  n.check({sum, n.rounded(n.product(sum, 80), DType::i8, -127, 127)}, {{3}, {1}});
}

TEST(WgmmaEightBit, StridedShortcutAndNextReduction) {
  Quantized n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value shortcut =
      n.rounded(n.product(n.input({batch, 13, 27, 144}, DType::u8), 256, 1, 2), DType::i8, -127, 127);
  // The shortcut runs just before the layer that reads it only if the other branch is the deeper.
  const Value hidden = n.rounded(n.product(n.input({batch, 7, 14, 32}, DType::u8), 64), DType::u8, 0, 255);
  const Value sum = n.rounded(n.plus(n.product(hidden, 256), shortcut), DType::u8, 0, 255);
  n.check({sum, n.rounded(n.product(sum, 128), DType::u8, 0, 255)}, {{3}, {1}});
}

TEST(WgmmaEightBit, ThreeByThreeWithResidual) {
  Quantized n;
  const Value x = n.input({2, 9, 11, 144}, DType::u8);
  n.check({n.rounded(n.apply(Opcode::relu, n.plus(n.product(x, 144, 3), x)), DType::u8, 0, 200)});
}

TEST(WgmmaEightBit, OddChannelsAndAZeroPoint) {
  Quantized n;
  const Value y = n.apply(Opcode::round, n.product(n.input({1, 9, 9, 27}, DType::i8), 37, 3, 2));
  n.check({ops::cast(n.b, ops::apply(n.b, Opcode::add, y, 128), DType::u8)});
}

TEST(WgmmaEightBit, SumsAndHalves) {
  Quantized n;
  const Value x = n.input({70, 400}, DType::i8);
  const Value halves = ops::cast(n.b, n.scaled(ops::matmul(n.b, x, n.weights({400, 96})), 400), DType::f16);
  n.check({ops::matmul(n.b, x, n.input({400, 50}, DType::u8)), n.add(halves, n.input({70, 96}, DType::f16))});
}

TEST(WgmmaEightBit, Floats) {
  Layers n(DType::f8e4m3);
  const Value sums = ops::matmul(n.b, n.input({130, 272}), n.constant({272, 128}, 16));
  const Value hidden = ops::cast(n.b, n.apply(Opcode::gelu, sums), DType::f8e4m3);
  n.check({ops::cast(n.b, ops::matmul(n.b, hidden, n.constant({128, 64}, 16)), DType::f16)});
}

TEST(WgmmaEightBit, StemThatQuantizes) {
  for (const DType stored : {DType::u8, DType::i8}) {
    Quantized n;
    n.dtype = DType::f16;
    const Value y = ops::cast(n.b, n.conv(ops::to_channels_last(n.b, n.input({1, 3, 36, 72})), 64, 7, 2), DType::f32);
    const Value bytes = n.rounded(ops::apply(n.b, Opcode::mul, y, 70), stored, stored == DType::u8 ? 0 : -128, 127);
    n.check({n.b.add1(ops::Pool{ops::Pool::Kind::max, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}}}, {bytes})}, {{}},
            "wgmma_stem");
  }
}

}  // namespace
}  // namespace camshaft::core::test
