#include "fused/layers.h"

#include <cmath>

namespace camshaft::core::test {

Value Layers::input(const Shape& shape, DType dtype) { return b.input("x" + std::to_string(count_++), {dtype, shape}); }

Value Layers::weights(const Ints& shape, double bound) {
  return b.constant(random_tensor(dtype_, shape, 1000 + count_++, -bound, bound));
}

Value Layers::add_bias(Value x) { return add(x, weights({b.shape(x).back().value()})); }

Value Layers::scale_and_shift(Value x) {
  return add_bias(ops::apply(b, Opcode::mul, {x, weights({b.shape(x).back().value()})}));
}

Value Layers::relu6(Value x) { return ops::apply(b, Opcode::min, ops::apply(b, Opcode::max, x, 0), 6); }

Value Layers::conv(Value x, int64_t channels, const Ints& taps, const ops::Window& window, int64_t groups) {
  Ints shape = {channels};
  shape.insert(shape.end(), taps.begin(), taps.end());
  shape.push_back(b.shape(x).back().value() / groups);
  const double bound = is_float(dtype_) ? 4 / std::sqrt(product(taps) * shape.back()) : 100;
  return b.add1(ops::Conv{window, groups}, {x, weights(shape, bound)});
}

Value Layers::pointwise(Value x, int64_t channels) { return conv(x, channels, {1, 1}, same_window(1)); }

Case Layers::finish(Value y, const std::string& implementation, std::vector<Ints> symbols) {
  b.output("y", y);
  Case test{.graph = b.finish(), .symbols = std::move(symbols), .expects = {{"cuda", "sm_9", implementation}}};
  test.expects.push_back({"cuda", dtype_ == DType::f8e4m3 ? "sm_89" : "sm_8", implementation});
  if (dtype_ == DType::f16 || dtype_ == DType::i8) test.expects.push_back({"cuda", "sm_75", implementation});
  return test;
}

ops::Window same_window(int64_t taps, int64_t stride, int64_t dilation) {
  const int64_t padding = taps / 2 * dilation;
  return {{stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

}  // namespace camshaft::core::test
