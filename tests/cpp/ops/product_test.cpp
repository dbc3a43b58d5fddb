#include "ops/conv.h"
#include "ops/matmul.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;
using MatMul = OpTest;
using Conv = OpTest;
using Pool = OpTest;

ops::Window square(int64_t stride, int64_t padding) {
  return {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
}

TEST_F(MatMul, Linear) {
  output(with_epilogue(ops::matmul(b, input(f32, {2, 70, 136}), weights(f32, {136, 200}))));
  output(with_epilogue(ops::matmul(b, input(f16, {2, 70, 136}), ops::transpose(b, weights(f16, {200, 136}), {1, 0}))));
  check();
}

TEST_F(MatMul, RaggedSizes) {
  output(ops::matmul(b, input(f32, {131, 37}), input(f32, {37, 67})));
  output(ops::matmul(b, input(f16, {33, 19}), weights(f16, {19, 21})));
  check();
}

TEST_F(MatMul, FewResultsAndLongSums) {
  output(with_epilogue(ops::matmul(b, input(f32, {1, 2052}), weights(f32, {2052, 100}))));
  output(ops::matmul(b, input(f32, {9, 3001}), input(f32, {3001})));
  check();
}

TEST_F(MatMul, ByAVector) {
  const Dim n = b.symbol("n");
  output(with_epilogue(ops::matmul(b, input(f16, {2, 264}), ops::transpose(b, weights(f16, {40, 264}), {1, 0}))));
  output(ops::matmul(b, input(bf16, {3, 1, n}), input(bf16, {3, n, 16})));
  output(with_epilogue(ops::matmul(b, scattered(f32, {2, 9, 30}), input(f32, {2, 30, 1}))));
  check({{5000}, {1}, {0}}, {{"cuda", "", "matrix_vector"}});
}

TEST_F(MatMul, BroadcastBatchesAndAnyStrides) {
  output(ops::matmul(b, scattered(f32, {2, 1, 3, 17, 9}), scattered(f32, {1, 4, 3, 9, 11})));
  output(ops::matmul(b, ops::transpose(b, input(bf16, {3, 24, 40}), {0, 2, 1}), input(bf16, {3, 24, 16})));
  check();
}

TEST_F(MatMul, OtherTypes) {
  output(ops::matmul(b, input(u8, {20, 48}, 0, 256), weights(i8, {48, 12}, -128, 128)));
  output(ops::matmul(b, input(i64, {5, 7}, -1e12, 1e12), input(i64, {7, 3}, -1e12, 1e12)));
  output(ops::matmul(b, input(i32, {5, 7}, -1e6, 1e6), input(i32, {7, 3}, -1e6, 1e6)));
  output(ops::matmul(b, input(f64, {18, 20}), input(f64, {20, 12})));
  output(ops::matmul(b, input(f8e4m3, {5, 16}), input(f8e4m3, {16, 8})));
  check();
}

TEST_F(MatMul, DynamicAndEmptySizes) {
  const Dim n = b.symbol("n"), m = b.symbol("m"), k = b.symbol("k");
  output(with_epilogue(ops::matmul(b, input(f32, {n, m, k}), input(f32, {n, k, m}))));
  check({{2, 40, 300}, {1, 1, 1}, {3, 70, 0}, {0, 4, 4}, {1, 129, 17}});
}

TEST_F(Conv, Padded3x3) {
  for (const DType dtype : {f32, f16}) {
    output(
        with_epilogue(b.add1(ops::Conv{square(1, 1)}, {input(dtype, {2, 9, 11, 24}), weights(dtype, {72, 3, 3, 24})})));
  }
  check();
}

TEST_F(Conv, StemOnChannelsFirstInput) {
  const Value image = ops::to_channels_last(b, input(f32, {2, 3, 23, 20}));
  output(ops::to_channels_first(b, b.add1(ops::Conv{square(2, 3)}, {image, weights(f32, {18, 7, 7, 3})})));
  check();
}

TEST_F(Conv, OneAndThreeAxes) {
  output(ops::Conv{{{3}, {2}, {4}, {1}}}, {input(f32, {2, 31, 6}), input(f32, {10, 4, 6})});
  // Two frames are stacked as channels, and four are too many for that.
  for (const int64_t frames : {2, 4}) {
    output(ops::Conv{{{1, 2, 1}, {2, 1, 1}, {0, 1, 2}, {1, 0, 0}}},
           {scattered(f32, {2, 8, 5, 4, 3}), scattered(f32, {9, frames, 3, 3, 3})});
  }
  check();
}

TEST_F(Conv, Groups) {
  output(with_epilogue(b.add1(ops::Conv{square(1, 1), 3}, {input(f32, {1, 7, 6, 12}), weights(f32, {36, 3, 3, 4})})));
  output(with_epilogue(b.add1(ops::Conv{square(2, 1), 16}, {input(f16, {2, 9, 8, 16}), weights(f16, {16, 3, 3, 1})})));
  output(ops::Conv{square(1, 2), 5}, {input(f32, {1, 6, 6, 5}), weights(f32, {10, 5, 5, 1})});
  output(ops::Conv{square(1, 0), 2}, {input(u8, {1, 5, 5, 8}, 0, 256), weights(i8, {6, 2, 2, 4}, -128, 128)});
  check();
}

TEST_F(Conv, DynamicSizes) {
  const Dim n = b.symbol("n"), h = b.symbol("h", 1, 64);
  output(with_epilogue(b.add1(ops::Conv{square(1, 1)}, {input(f32, {n, h, 7, 64}), weights(f32, {32, 3, 3, 64})})));
  check({{2, 9}, {1, 1}, {0, 4}, {3, 20}});
}

TEST_F(Conv, Transposed) {
  output(
      with_epilogue(b.add1(ops::ConvTranspose{square(2, 1)}, {input(f32, {2, 5, 6, 8}), weights(f32, {12, 4, 4, 8})})));
  output(ops::ConvTranspose{{{3}, {2}, {-1}, {-2}}, 2}, {scattered(f16, {2, 7, 6}), input(f16, {4, 3, 3})});
  check();
}

TEST_F(Pool, Largest) {
  using enum ops::Pool::Kind;
  output(ops::Pool{max, {3, 3}, square(2, 1)}, {input(f16, {2, 9, 10, 16})});
  output(ops::Pool{max, {2}, {{2}, {3}, {0}, {1}}, true}, {scattered(i8, {2, 12, 3}, -128, 128)});
  output(ops::Pool{max, {2, 2}, square(1, 0)},
         {cycling(f32, {1, 4, 4, 3}, {1, kNaN, -kInfinity, 2, -3, -kInfinity, 0})});
  check();
}

TEST_F(Pool, Means) {
  using enum ops::Pool::Kind;
  for (const auto kind : {mean, mean_with_padding}) {
    output(with_epilogue(b.add1(ops::Pool{kind, {3, 3}, square(2, 1), true}, {input(f32, {2, 8, 7, 4})})));
    output(ops::Pool{kind, {2, 3, 2}, {{2, 1, 3}, {1, 2, 2}, {1, 0, 1}, {0, 2, 0}}, true},
           {input(f16, {1, 6, 7, 9, 3})});
  }
  check();
}

TEST_F(Pool, DynamicSizes) {
  const Dim n = b.symbol("n"), h = b.symbol("h", 2, 64);
  output(ops::Pool{ops::Pool::Kind::mean, {2, 2}, square(2, 0), true}, {input(f32, {n, h, h, 8})});
  check({{2, 9}, {1, 2}, {0, 4}});
}

}  // namespace
}  // namespace camshaft::core::test
