#include "ops/reduce.h"

#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;
using Kind = ops::Reduce::Kind;
using Reduce = OpTest;
using Rows = OpTest;
using ArgReduce = OpTest;
using Cumulative = OpTest;
using TopK = OpTest;

const std::vector<double> kAwkward = {1, -2, 0, kInfinity, 3, -0.0, 3, kNaN, -kInfinity, 2, 1, -5, 0.5};

TEST_F(Reduce, EveryKind) {
  const Value x = input(f32, {5, 36}, 0.7, 1.3), awkward = cycling(f32, {13, 3}, kAwkward);
  for (const Kind kind : {Kind::sum, Kind::mean, Kind::product, Kind::min, Kind::max})
    output(ops::Reduce{kind, {1}}, {x});
  for (const Kind kind : {Kind::min, Kind::max}) output(ops::Reduce{kind, {1}}, {awkward});
  check();
}

TEST_F(Reduce, OtherTypes) {
  output(ops::Reduce{Kind::sum, {0}}, {input(i8, {50, 3}, -128, 128)});
  output(ops::Reduce{Kind::mean, {1}}, {input(i32, {3, 50}, -2e9, 2e9)});
  output(ops::Reduce{Kind::max, {1}}, {input(i64, {3, 50}, -1e18, -1)});
  output(ops::Reduce{Kind::sum, {0, 1}}, {input(f64, {9, 50})});
  for (const Kind kind : {Kind::min, Kind::max}) output(ops::Reduce{kind, {1}}, {input(boolean, {20, 3})});
  check();
}

TEST_F(Reduce, AnyAxesAndStrides) {
  output(with_epilogue(b.add1(ops::Reduce{Kind::mean, {1, 2}}, {input(f16, {3, 7, 7, 40})})));
  output(ops::Reduce{Kind::sum, {0, 2}}, {scattered(f32, {4, 5, 6, 3})});
  output(ops::Reduce{Kind::sum, {1}}, {ops::apply(b, Opcode::mul, {input(f32, {6, 70}), input(f32, {70})})});
  check();
}

TEST_F(Reduce, LongRows) {
  output(ops::Reduce{Kind::mean, {1}}, {input(f16, {2, 40'000}, 0, 8)});
  output(ops::Reduce{Kind::sum, {0}}, {input(f32, {9001, 12}, 0, 1)});
  check();
}

TEST_F(Reduce, DynamicAndEmptySizes) {
  const Dim n = b.symbol("n"), m = b.symbol("m");
  const Value x = input(f32, {n, m});
  output(ops::Reduce{Kind::mean, {1}}, {x});
  output(ops::Reduce{Kind::max, {0}}, {x});
  output(ops::Softmax{{1}}, {x});
  check({{3, 9000}, {1, 1}, {4, 0}, {0, 4}, {300, 5}});
}

TEST_F(Rows, Softmax) {
  output(ops::Softmax{{2}}, {ops::apply(b, Opcode::add, {input(f16, {3, 5, 72}, -8, 8), input(f16, {3, 1, 72})})});
  output(ops::Softmax{{1}, true}, {input(f32, {2, 21, 12}, -90, 90)});
  output(ops::Softmax{{0, 2}}, {scattered(f64, {3, 4, 5})});
  output(ops::Softmax{{1}}, {input(f32, {1, 20'003}, -9, 9)});
  check();
}

TEST_F(Rows, SoftmaxOfInfinities) {
  output(ops::Softmax{{1}},
         {cycling(f32, {4, 3}, {-kInfinity, 1, 2, -kInfinity, -kInfinity, -kInfinity, 0, kNaN, 1, 3e38, -3e38, 0})});
  check();
}

TEST_F(Rows, Norm) {
  output(
      with_epilogue(b.add1(ops::Norm{{1}}, {ops::apply(b, Opcode::add, {input(f16, {7, 96}), input(f16, {7, 96})})})));
  output(ops::Norm{{1}, 1e-6, false}, {scattered(bf16, {5, 33})});
  output(with_epilogue(b.add1(ops::Norm{{1, 3}}, {input(f32, {2, 900, 3, 8})})));
  output(ops::Norm{{1}}, {input(f32, {2, 700, 8})});
  check();
}

TEST_F(Rows, NormOfALargeMean) {
  output(ops::Norm{{1}}, {input(f32, {3, 500}, 20, 22)});
  check();
}

TEST_F(ArgReduce, TiesAndNaN) {
  const Value ties = input(i32, {6, 300}, 0, 9), awkward = cycling(f32, {13, 5}, kAwkward);
  for (const bool last : {false, true}) {
    output(ops::ArgReduce{1, !last, last}, {ties});
    output(ops::ArgReduce{1, last, last}, {awkward});
  }
  output(ops::ArgReduce{0}, {scattered(f16, {40, 9})});
  output(ops::ArgReduce{0}, {input(f16, {30'000})});
  check();
}

TEST_F(Cumulative, EveryDirection) {
  output(ops::Cumulative{1}, {input(f32, {3, 700}, 0, 1)});
  output(ops::Cumulative{1, true, true}, {scattered(i64, {3, 50, 2}, -9, 9)});
  output(ops::Cumulative{0, false, true, true}, {input(f16, {9, 40}, 0.5, 1.5)});
  output(ops::Cumulative{1, true}, {input(i32, {2, 20'001}, -99, 99)});
  check();
}

TEST_F(Cumulative, DynamicSizes) {
  const Dim n = b.symbol("n"), m = b.symbol("m");
  output(ops::Cumulative{1, false, true}, {input(i64, {n, m}, -9, 9)});
  check({{2, 5000}, {1, 1}, {40, 3}, {3, 0}});
}

TEST_F(TopK, TiesNaNAndStrides) {
  output(ops::TopK{1, 5}, {cycling(f32, {13, 11}, kAwkward)});
  output(ops::TopK{0, 20, false}, {scattered(i8, {20, 3}, -5, 5)});
  check();
}

TEST_F(TopK, AnyLengthAndK) {
  const Dim n = b.symbol("n"), k = b.symbol("k");
  input(u8, {k});
  output(ops::TopK{1, k}, {input(f16, {2, n})});
  check({{5000, 10}, {1, 1}, {1024, 1024}, {1025, 1025}, {3000, 2500}, {9000, 1500}, {7, 0}});
}

}  // namespace
}  // namespace camshaft::core::test
