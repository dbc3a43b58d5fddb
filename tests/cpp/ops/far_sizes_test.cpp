// Tactics that are listed for a size of 1 and run at a million. Terms have one sign, so rounding errors do not cancel.
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;
using Kind = ops::Reduce::Kind;

class FarSizes : public OpTest {
 protected:
  /// One value throughout, which a running sum rounds the same way at every step.
  Value level(DType dtype, const Shape& shape, double value = 1.1) { return cycling(dtype, shape, {value}); }
  void check_up_to(int64_t size) { check({{1}, {size}}); }

  const Dim n = b.symbol("n", 1);
};

TEST_F(FarSizes, Reductions) {
  output(ops::Reduce{Kind::mean, {0}}, {level(f32, {n})});
  output(ops::Reduce{Kind::sum, {0}}, {level(f32, {n, 2})});
  output(ops::Reduce{Kind::mean, {1}}, {level(f16, {1, n})});
  output(ops::Reduce{Kind::max, {0}}, {input(f32, {n})});
  output(ops::ArgReduce{0}, {input(f32, {n})});
  check_up_to(1'000'003);
}

TEST_F(FarSizes, Scans) {
  output(ops::Cumulative{0}, {level(f32, {n})});
  check_up_to(1'000'003);
}

TEST_F(FarSizes, SoftmaxAndNorms) {
  const Value x = cycling(f32, {1, n}, {1.1, 1.3, 0.2});
  output(ops::Softmax{{1}}, {x});
  output(ops::Norm{{1}}, {x});
  output(ops::Norm{{1}, 1e-6, false}, {x});
  check_up_to(1'000'003);
}

TEST_F(FarSizes, ImageStatistics) {
  const Value x = cycling(f32, {1, n, 1, 4}, {1.1, 1.3, 0.2});
  output(ops::Reduce{Kind::mean, {1, 2}}, {x});
  output(ops::Norm{{1, 2}}, {x});
  check_up_to(250'000);
}

TEST_F(FarSizes, DepthOfProducts) {
  output(ops::matmul(b, level(f32, {1, n}), level(f32, {n, 1})));
  output(ops::matmul(b, level(f32, {3, n}), level(f32, {n, 2})));
  check_up_to(1'000'003);
}

TEST_F(FarSizes, DepthOfHalfProducts) {
  output(ops::cast(b, ops::matmul(b, level(bf16, {2, n}), level(bf16, {n, 8})), f32));
  check({{8}, {240'000}});
}

TEST_F(FarSizes, KeysOfAttention) {
  output(ops::Attention{0.5},
         {input(f32, {1, 1, 2, 2}), cycling(f32, {1, 1, n, 2}, {1, 0, -1}), level(f32, {1, 1, n, 2})});
  check_up_to(1'000'003);
}

TEST_F(FarSizes, LargeWindows) {
  const ops::Window window{{1}, {1}, {0}, {0}};
  output(ops::Pool{ops::Pool::Kind::mean, {50'000}, window}, {level(f32, {1, 50'001, 2})});
  output(ops::Conv{window, 4}, {level(f32, {1, 30'001, 4}), weights(f32, {4, 30'000, 1}, 1, 1)});
  check({{1}});
}

TEST_F(FarSizes, RowsAndPixels) {
  output(ops::matmul(b, input(f32, {n, 4}), weights(f32, {4, 3})));
  output(ops::Softmax{{1}}, {input(f32, {n, 3})});
  output(ops::Conv{{{1}, {1}, {1}, {1}}}, {input(f32, {1, n, 2}), weights(f32, {2, 3, 2})});
  output(ops::Pool{ops::Pool::Kind::mean, {2}, {{1}, {1}, {1}, {0}}}, {input(f32, {n, 1, 2})});
  check_up_to(100'003);
}

}  // namespace
}  // namespace camshaft::core::test
