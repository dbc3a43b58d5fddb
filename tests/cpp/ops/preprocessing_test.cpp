// The scaling of an image, applied as the first convolution reads it. The padding must stay zero.
#include "ops/conv.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Preprocessed : public OpTest {
 protected:
  static ops::Window square(int64_t stride, int64_t padding) {
    return {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
  }
  Value pixels(const Shape& shape) { return input(u8, shape, 0, 256); }
  Value reversed(Value x) { return ops::slice_axis(b, x, 3, b.shape(x)[3] - 1, b.shape(x)[3], -1); }
  Value scaled(Value x) {
    const Ints channels = {b.shape(x)[3].value()};
    const Value stretched = ops::apply(b, Opcode::mul, {ops::cast(b, x, f32), weights(f32, channels, 0.005, 0.02)});
    return ops::apply(b, Opcode::add, {stretched, weights(f32, channels, -2, -1)});
  }
  Value conv(Value x, DType type, int64_t columns, int64_t taps, int64_t stride) {
    const Value kernel = weights(type, {columns, taps, taps, b.shape(x)[3].value()}, -0.3, 0.3);
    const Value y = b.add1(ops::Conv{square(stride, taps / 2)}, {ops::cast(b, x, type), kernel});
    return ops::apply(b, Opcode::add, {y, weights(type, {columns})});
  }
  Value pooled(Value x) { return b.add1(ops::Pool{ops::Pool::Kind::max, {3, 3}, square(2, 1)}, {x}); }
};

TEST_F(Preprocessed, AtAnySize) {
  const Dim n = b.symbol("n"), h = b.symbol("h", 1), w = b.symbol("w", 1);
  output(conv(scaled(reversed(pixels({n, h, w, 3}))), f32, 24, 3, 2));
  output(conv(scaled(ops::to_channels_last(b, pixels({n, 2, h, w}))), f16, 16, 3, 1));
  check({{2, 37, 45}, {1, 1, 1}, {3, 6, 70}}, {{"cpu", "", "chain"}});
}

TEST_F(Preprocessed, InRunsOfFourPixels) {
  output(pooled(conv(scaled(pixels({2, 21, 72, 3})), f16, 64, 7, 2)));
  output(pooled(conv(scaled(reversed(pixels({1, 21, 72, 3}))), bf16, 32, 5, 2)));
  output(conv(scaled(reversed(ops::to_channels_last(b, pixels({2, 3, 9, 40})))), f16, 8, 3, 2));
  output(conv(input(f32, {2, 9, 40, 3}), f16, 8, 3, 2));
  check({{}}, {{"cpu", "", "chain"}, {"cuda", "sm_90", "wgmma_stem"}, {"cuda", "", "mma_product"}});
}

TEST_F(Preprocessed, OtherImagesAndMaths) {
  output(conv(pixels({1, 8, 12, 1}), f32, 4, 3, 1));
  output(conv(ops::apply(b, Opcode::sub, {weights(f16, {4}), input(f16, {2, 9, 8, 4})}), f16, 6, 1, 1));
  output(conv(pooled(conv(scaled(scattered(f32, {2, 30, 11, 3})), f32, 16, 5, 1)), f32, 5, 1, 1));
  check({{}}, {{"cpu", "", "chain"}});
}

}  // namespace
}  // namespace camshaft::core::test
