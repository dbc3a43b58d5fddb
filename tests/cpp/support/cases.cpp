#include "support/cases.h"

namespace camshaft::core::test {

Value OpTest::add_input(const Type& type, std::function<Tensor(const Ints&)> fill) {
  fills_.push_back(std::move(fill));
  return b.input("x" + std::to_string(fills_.size()), type);
}

Value OpTest::input(DType dtype, const Shape& shape, double low, double high) {
  return add_input({dtype, shape},
                   [=, seed = ++seed_](const Ints& sizes) { return random_tensor(dtype, sizes, seed, low, high); });
}

Value OpTest::cycling(DType dtype, const Shape& shape, const std::vector<double>& values, int64_t repeat) {
  return add_input({dtype, shape}, [=](const Ints& sizes) {
    std::vector<double> elements(product(sizes));
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = values[i / repeat % values.size()];
    return tensor_of_doubles(dtype, sizes, elements);
  });
}

Value OpTest::weights(DType dtype, const Ints& shape, double low, double high) {
  return b.constant(random_tensor(dtype, shape, ++seed_, low, high));
}

Value OpTest::scattered(DType dtype, const Shape& shape, double low, double high) {
  const Shape sizes(shape.rbegin(), shape.rend());
  Shape stored, starts(shape.size(), 1), steps(shape.size(), 2);
  Ints order;
  for (const Dim& size : sizes) {
    stored.push_back(size * 2 + 1);
    order.insert(order.begin(), std::ssize(order));
  }
  starts.back() = sizes.back() * 2;
  steps.back() = -2;
  return ops::transpose(b, ops::slice(b, input(dtype, stored, low, high), starts, steps, sizes), order);
}

Value OpTest::with_epilogue(Value x) {
  const Type type = b.type(x);
  const Dim& last = type.shape.back();
  const Value bias = last.is_static() ? weights(type.dtype, {last.value()}) : input(type.dtype, {last});
  return ops::map(b, {x, bias, input(type.dtype, type.shape)}, [](Expr& e, std::span<const Reg> in) {
    return e.apply(Opcode::relu, e.apply(Opcode::add, e.apply(Opcode::add, in[0], in[1]), in[2]));
  });
}

void OpTest::output(Value value) { b.output("y" + std::to_string(outputs_++), value); }

void OpTest::output(const Op& op, const Values& inputs) {
  for (const Value value : b.add(op, inputs)) output(value);
}

void OpTest::check(const std::vector<Ints>& symbols, const decltype(Case::expects)& expects) {
  check_all_tactics(
      {b.finish(), symbols, [&](size_t i, const Ints& shape) { return std::optional(fills_[i](shape)); }, expects});
}

}  // namespace camshaft::core::test
