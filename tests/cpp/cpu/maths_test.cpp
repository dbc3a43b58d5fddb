// The vector functions, element by element against the reference, over their whole ranges.
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "backends/cpu/expr/loops.h"

namespace camshaft::core::cpu {
namespace {

Tensor arguments() {
  std::vector<double> values = {0, -0.0, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, FLT_MIN, 1e-42, 88.7, 88.8, -103};
  for (int i = -4000; i <= 4000; ++i) values.push_back(i / 400.0);
  for (int i = -300; i <= 300; ++i) values.insert(values.end(), {i / 3.0, std::pow(1.3, i), -std::pow(1.3, i)});
  return tensor_of_doubles(DType::f32, {std::ssize(values)}, values);
}

struct Bound {
  Opcode opcode;
  double relative, absolute;
};

TEST(VectorMaths, StaysWithinItsBounds) {
  using enum Opcode;
  const Tensor x = arguments();
  const Bound bounds[] = {{exp, 3e-7, 2e-45},      {log, 4e-7, 0},       {sin, 4e-7, 1e-7},       {cos, 4e-7, 1e-7},
                          {tanh, 4e-7, 0},         {erf, 4e-7, 2e-45},   {sigmoid, 4e-7, 1e-38},  {silu, 4e-7, 1e-36},
                          {softplus, 6e-7, 1e-38}, {gelu, 4e-7, 1.5e-7}, {gelu_tanh, 4e-7, 1e-7}, {round, 0, 0},
                          {floor, 0, 0},           {ceil, 0, 0},         {rsqrt, 2e-7, 0},        {sign, 0, 0}};
  for (const Bound& bound : bounds) {
    Expr expr;
    expr.finish(expr.apply(bound.opcode, expr.load(0, DType::f32)));
    const Tensor expected(DType::f32, x.shape()), actual(DType::f32, x.shape());
    evaluate(expr, {&x, 1}, nullptr, expected);
    for (const Simd& simd : supported_simd()) {
      const auto block = [](const Tensor& t) { return Block{static_cast<std::byte*>(t.data()), 0}; };
      const Block input = block(x);
      arithmetic_loop(simd, bound.opcode, DType::f32)({block(actual), &input, 1, x.size()});
      for (int64_t i = 0; i < x.size(); ++i) {
        const double want = expected.as<float>()[i], got = actual.as<float>()[i];
        if (got == want || (std::isnan(got) && std::isnan(want))) continue;
        if (std::isfinite(want) && std::abs(got - want) <= bound.relative * std::abs(want) + bound.absolute) continue;
        ADD_FAILURE() << simd.name << ' ' << info(bound.opcode).name << '(' << x.as<float>()[i] << ") is " << got
                      << ", off by " << got - want;
        break;
      }
    }
  }
}

}  // namespace
}  // namespace camshaft::core::cpu
