#include "layers.h"

#include <cmath>
#include <cstdlib>

#include "ops/make.h"

namespace camshaft::core::test {

Value Layers::input(const Shape& shape, DType type) { return b.input("x" + std::to_string(++seed), {type, shape}); }

Value Layers::constant(const Ints& shape, int64_t depth) {
  const double most = std::sqrt(3.0 / static_cast<double>(depth));
  return b.constant(random_tensor(dtype, shape, ++seed, -most, most));
}

Value Layers::add(Value x, Value y) { return ops::apply(b, Opcode::add, {x, y}); }

Value Layers::apply(Opcode opcode, Value x) { return ops::apply(b, opcode, Values{x}); }

Value Layers::add_bias(Value x) {
  const Value bias = b.constant(random_tensor(DType::f32, {b.shape(x).back().value()}, ++seed, -0.5, 0.5));
  return ops::cast(b, add(ops::cast(b, x, DType::f32), bias), dtype);
}

Value Layers::linear(Value x, int64_t columns) {
  const int64_t depth = b.shape(x).back().value();
  const Value product = ops::matmul(b, x, constant({depth, columns}, depth));
  return add_bias(product);
}

Value Layers::conv(Value x, int64_t columns, const Ints& taps, const ops::Window& window, int64_t groups) {
  Ints shape = {columns};
  shape.insert(shape.end(), taps.begin(), taps.end());
  shape.push_back(b.shape(x).back().value() / groups);
  const Value result = b.add1(ops::Conv{window, groups}, {x, constant(shape, product(shape) / columns)});
  return add_bias(result);
}

Value Layers::conv(Value x, int64_t columns, int64_t taps, int64_t stride, int64_t groups) {
  const Shape padding(2, taps / 2);
  return conv(x, columns, {taps, taps}, {{stride, stride}, {1, 1}, padding, padding}, groups);
}

void Layers::check(const Values& outputs, const std::vector<Ints>& symbols, const std::string& implementation) {
  for (const Value output : outputs) b.output("y" + std::to_string(output.id), output);
  setenv("CAMSHAFT_TEST_BACKENDS", "cuda", 0);  // The CPU has cases of its own, and smaller ones.
  check_all_tactics({b.finish(), symbols, {}, {{"cuda", "sm_90", implementation}}, dtype == DType::f32 && allow_tf32});
}

}  // namespace camshaft::core::test
