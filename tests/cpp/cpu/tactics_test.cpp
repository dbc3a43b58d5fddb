// Shapes at the edges of the CPU tactics' blocks.
#include <cstring>
#include <random>

#include "backends/cpu/cpu.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Cpu : public OpTest {
 protected:
  static void SetUpTestSuite() { setenv("CAMSHAFT_TEST_BACKENDS", "cpu", 1); }

  static ops::Window square(int64_t stride, int64_t padding, int64_t dilation = 1) {
    return {{stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
  }
  Value conv(Value x, int64_t channels, int64_t taps, const ops::Window& window, int64_t groups = 1) {
    return b.add1(ops::Conv{window, groups},
                  {x, weights(f32, {channels, taps, taps, b.shape(x)[3].value() / groups}, -0.3, 0.3)});
  }
  Value depthwise(Value x, int64_t taps, const ops::Window& window) {
    return conv(x, b.shape(x)[3].value(), taps, window, b.shape(x)[3].value());
  }
  Value biased(Value x) { return ops::apply(b, Opcode::add, {x, weights(f32, {b.shape(x).back().value()})}); }
  Value relu6(Value x) { return ops::apply(b, Opcode::min, ops::apply(b, Opcode::max, biased(x), 0), 6); }
  Value silu(Value x) { return ops::apply(b, Opcode::silu, {biased(x)}); }
};

TEST_F(Cpu, EveryTileShape) {
  const Dim m = b.symbol("m"), n = b.symbol("n");
  output(with_epilogue(ops::matmul(b, input(f32, {m, 5}), input(f32, {5, n}))));
  std::vector<Ints> sizes = {{30, 70}};
  for (int64_t rows = 1; rows <= 7; ++rows) {
    for (const int64_t columns : {3, 4, 8, 12, 16, 23, 24, 32, 48, 64}) sizes.push_back({rows, columns});
  }
  check(sizes);
}

TEST_F(Cpu, ProductsOfManyBlocks) {
  output(silu(ops::matmul(b, input(f32, {230, 8}), weights(f32, {8, 410}))));
  output(ops::transpose(b, relu6(ops::matmul(b, input(f32, {13, 1100}), weights(f32, {1100, 40}))), {1, 0}));
  output(with_epilogue(conv(input(f32, {1, 5, 4, 72}), 20, 3, square(2, 1))));
  output(conv(input(f32, {1, 2, 3, 530}), 9, 2, square(1, 1)));
  check();
}

TEST_F(Cpu, ClampsPassNaNAndMayCross) {
  const Value x = ops::matmul(b, cycling(f32, {7, 1}, {kNaN, 9, -9, kInfinity}), weights(f32, {1, 64}));
  output(relu6(x));
  const Value y = ops::matmul(b, input(f32, {7, 3}), weights(f32, {3, 64}));
  output(ops::apply(b, Opcode::max, ops::apply(b, Opcode::min, y, -0.25), 0.5));
  check();
}

TEST_F(Cpu, MergedTapsAtTheEdges) {
  output(conv(input(f32, {2, 5, 2, 3}), 8, 5, square(1, 6)));
  output(conv(input(f32, {1, 40, 9, 1}), 16, 3, square(2, 1)));
  check();
}

TEST_F(Cpu, Winograd) {
  const Dim n = b.symbol("n"), h = b.symbol("h", 1), w = b.symbol("w", 1);
  output(with_epilogue(conv(input(f32, {n, h, w, 16}), 32, 3, square(1, 1))));
  output(silu(conv(input(f32, {n, h, w, 16}), 16, 3, {{1, 1}, {1, 1}, {0, 2}, {2, 0}})));
  output(relu6(conv(input(f32, {1, 7, 6, 144}), 80, 3, square(1, 2))));
  check({{1, 21, 18}, {1, 1, 1}, {3, 7, 7}, {42, 5, 5}, {1, 60, 64}}, {{"cpu", "", "winograd"}});
}

TEST_F(Cpu, WinogradOnUnevenPatches) {
  // Each value fills a pixel, so that some windows hold only the small ones.
  std::vector<double> pixels(47, 0.5);
  pixels.back() = 1e9;
  const Value x = ops::apply(b, Opcode::mul, {input(f32, {2, 13, 10, 32}), cycling(f32, {2, 13, 10, 1}, pixels)});
  output(ops::apply(b, Opcode::tanh, {conv(x, 48, 3, square(1, 1))}));
  output(relu6(conv(x, 16, 3, square(1, 3))));
  check({{}}, {{"cpu", "", "winograd"}});
}

TEST_F(Cpu, Depthwise) {
  const Dim w = b.symbol("w", 1);
  const Value x = input(f32, {2, 5, w, 21});
  for (const int64_t taps : {1, 3, 5, 7}) {
    output(with_epilogue(depthwise(x, taps, square(1, taps / 2))));
    output(relu6(depthwise(x, taps, square(2, taps / 2))));
  }
  output(ops::to_channels_first(b, silu(depthwise(x, 3, square(1, 2, 2)))));
  output(silu(depthwise(x, 3, square(1, 1))));
  output(ops::cast(b, depthwise(x, 3, {{3, 1}, {1, 1}, {0, 1}, {1, 1}}), bf16));
  const Value wider = input(f32, {1, 70, 30, 40});
  for (const int64_t stride : {1, 2}) {
    output(depthwise(wider, 3, square(stride, 0)));
    output(depthwise(wider, 3, {{stride, stride}, {1, 1}, {1, 0}, {0, 1}}));
  }
  check({{14}, {1}, {6}, {37}, {130}}, {{"cpu", "", "depthwise"}});
}

TEST_F(Cpu, InvertedResidualChain) {
  const Dim n = b.symbol("n"), h = b.symbol("h", 1), w = b.symbol("w", 1);
  const Value x = input(f32, {n, h, w, 4});
  const Value filtered = silu(depthwise(relu6(conv(x, 48, 1, square(1, 0))), 3, square(1, 1)));
  output(ops::apply(b, Opcode::add, {conv(filtered, 4, 1, square(1, 0)), x}));
  check({{1, 61, 40}, {3, 5, 9}, {1, 1, 1}}, {{"cpu", "", "chain"}});
}

TEST_F(Cpu, StemAndPoolChain) {
  const Dim h = b.symbol("h", 1);
  const Value stem = relu6(conv(ops::to_channels_last(b, input(f32, {1, 2, h, 90})), 40, 3, square(2, 1)));
  const Value pooled = b.add1(ops::Pool{ops::Pool::Kind::max, {3, 3}, square(2, 1)}, {stem});
  output(conv(pooled, 3, 1, square(3, 4)));
  check({{131}, {6}}, {{"cpu", "", "chain"}});
}

TEST_F(Cpu, EightBitProducts) {
  const auto bytes = [&](DType type, const Shape& shape) {
    return input(type, shape, type == u8 ? 0 : -128, type == u8 ? 256 : 128);
  };
  const auto requantised = [&](Value sums) {
    const int64_t columns = b.shape(sums).back().value();
    const Value real = ops::cast(b, ops::apply(b, Opcode::add, {sums, weights(i32, {columns}, -999, 999)}), f32);
    return ops::cast(b, ops::apply(b, Opcode::round, {ops::apply(b, Opcode::mul, real, 1.0 / 512)}), i8);
  };
  for (const DType type : {i8, u8}) {
    const auto filter = [&](const Ints& shape) { return weights(i8, shape, -128, 128); };
    output(requantised(ops::matmul(b, bytes(type, {2, 7, 2100}), filter({2100, 70}))));
    output(ops::matmul(b, bytes(type, {2, 5, 7}), bytes(i8, {2, 7, 1})));
    output(ops::matmul(b, bytes(type, {3, 8}), weights(u8, {8, 33}, 0, 256)));
    output(ops::matmul(b, cycling(type, {1, 64}, {type == u8 ? 255.0 : -128.0}), weights(i8, {64, 1}, -128, -127)));
    output(ops::Conv{square(2, 3)}, {ops::to_channels_last(b, bytes(type, {1, 3, 9, 9})), filter({16, 7, 7, 3})});
    output(ops::Conv{square(1, 1), 2}, {bytes(type, {1, 4, 5, 10}), filter({6, 3, 3, 5})});
    output(requantised(b.add1(ops::Conv{square(1, 1)}, {bytes(type, {1, 4, 5, 160}), filter({64, 3, 3, 160})})));
    const Value sums = b.add1(ops::Conv{square(1, 1), 20}, {bytes(type, {1, 4, 9, 20}), filter({20, 3, 3, 1})});
    output(type == u8 ? requantised(sums) : ops::apply(b, Opcode::mul, ops::cast(b, sums, f32), 0.5));
  }
  check({{}}, {{"cpu", "avx", "int8"}, {"cpu", "", "depthwise"}});
}

// Every pair of these is too large for the byte instruction of processors without VNNI, or at its limit.
TEST_F(Cpu, EightBitExtremesAreExact) {
  const Value extremes = weights(i8, {132, 70}, -128, 128);
  for (const Value filter : {extremes, weights(i8, {132, 16}, -128, -127), weights(i8, {132, 16}, 127, 128)}) {
    output(ops::matmul(b, cycling(u8, {7, 132}, {255, 255, 254, 255, 1, 255, 2, 128, 128, 129, 0}), filter));
    output(ops::matmul(b, cycling(i8, {7, 132}, {-128, -128, 127, 127, -127, -1, -64, -64, 64, 64, 65}), filter));
  }
  check({{}}, {{"cpu", "avx", "int8"}});
}

// Bytes that gather around a zero point, with outliers that a byte cannot hold once that is subtracted.
TEST_F(Cpu, EightBitProductsAreExactAroundAnyCentre) {
  for (const DType type : {u8, i8}) {
    const double least = type == u8 ? 0 : -128;
    for (const double centre : {3, 70, 128, 150, 252}) {
      std::vector<double> bytes(61, least + centre);
      for (const int at : {5, 6, 19}) bytes[at] = least;
      for (const int at : {30, 31, 32, 47}) bytes[at] = least + 255;
      for (const double weight : {-128, 127}) {
        const Value filter = weights(i8, {138, 21}, centre == 150 ? -128 : weight, centre == 150 ? 128 : weight + 1);
        const Value sums = ops::matmul(b, cycling(type, {13, 138}, bytes), filter);
        output(ops::apply(b, Opcode::sub, {sums, weights(i32, {21}, -999, 999)}));
      }
    }
    const Value x = input(type, {1, 6, 7, 12}, least + 100, least + 256);
    const Value sums = b.add1(ops::Conv{square(2, 1)}, {x, weights(i8, {24, 3, 3, 12}, -128, 128)});
    output(ops::apply(b, Opcode::sub, {sums, weights(i32, {24}, -999, 999)}));
  }
  check({{}}, {{"cpu", "avx", "int8"}});
}

// Small bytes let two steps share a sum of int16. Now and then four of these are at its limit, or just beyond.
TEST_F(Cpu, EightBitProductsOfSmallValuesAreExact) {
  for (const auto& [type, quarter] : {std::pair(u8, 64.0), std::pair(i8, 32.0), std::pair(i8, -32.0)}) {
    for (const double last : {quarter, quarter * 33 / 32, type == u8 ? 255.0 : -128.0}) {
      std::vector<double> bytes(401, 1);
      std::fill_n(bytes.begin(), 8, quarter);
      bytes[5] = last;
      for (const double weight : {-128, 127}) {
        output(ops::matmul(b, cycling(type, {23, 132}, bytes), weights(i8, {132, 16}, weight, weight + 1)));
      }
      output(ops::matmul(b, cycling(type, {9, 400}, bytes), weights(i8, {400, 70}, -128, 128)));
    }
  }
  check({{}}, {{"cpu", "avx", "int8"}});
}

TEST_F(Cpu, ChainsThatStartWithBytes) {
  const Dim h = b.symbol("h", 1);
  for (const auto& [type, channels] : {std::pair(u8, 128), std::pair(i8, 10)}) {
    const Value x = input(type, {2, h, 40, channels}, 0, 100);
    const Value sums = b.add1(ops::Conv{square(1, 0)}, {x, weights(i8, {48, 1, 1, channels}, -128, 128)});
    output(depthwise(relu6(ops::apply(b, Opcode::mul, ops::cast(b, sums, f32), 1e-4)), 3, square(2, 1)));
  }
  check({{33}, {2}}, {{"cpu", "avx", "chain"}});
}

TEST_F(Cpu, EightBitWinogradIsExact) {
  const auto sums = [&](Value x, const Ints& shape, double low, double high) {
    return b.add1(ops::Conv{square(1, 1)}, {x, weights(i8, shape, low, high)});
  };
  output(sums(input(u8, {2, 9, 14, 32}, 0, 256), {80, 3, 3, 32}, -128, 128));
  output(ops::cast(b, sums(input(i8, {1, 30, 29, 32}, -128, 128), {16, 3, 3, 32}, -128, 128), f32));
  output(sums(cycling(u8, {1, 7, 7, 32}, {255, 0}, 32), {16, 3, 3, 32}, -128, -127));
  // The first sums are just within its range, and the second beyond it.
  output(sums(cycling(u8, {1, 3, 3, 128}, {255}), {16, 3, 3, 128}, -114, -113));
  output(sums(cycling(u8, {1, 3, 3, 128}, {255}), {16, 3, 3, 128}, -115, -114));
  check({{}}, {{"cpu", "avx", "int8"}});
}

TEST_F(Cpu, NarrowProductsOfAnyHeight) {
  const Dim m = b.symbol("m");
  output(ops::matmul(b, input(u8, {m, 136}, 0, 256), weights(i8, {136, 55}, -128, 128)));
  output(ops::matmul(b, input(i8, {m, 64}, -128, 128), weights(i8, {64, 176}, -128, 128)));
  output(ops::cast(b, ops::matmul(b, input(bf16, {m, 70}), weights(bf16, {70, 112})), f32));
  check({{150}, {0}, {1}, {16}, {17}, {32}, {49}});
}

TEST_F(Cpu, Bf16Products) {
  const auto filtered = [&](Value x, const Ints& shape, const ops::Window& window, int64_t groups = 1) {
    return with_epilogue(b.add1(ops::Conv{window, groups}, {x, weights(bf16, shape)}));
  };
  output(with_epilogue(ops::matmul(b, input(bf16, {2, 19, 1100}), weights(bf16, {1100, 70}))));
  output(ops::matmul(b, input(bf16, {2, 5, 7}), input(bf16, {2, 7, 3})));
  output(ops::matmul(b, cycling(bf16, {3, 5}, {1, 2, 3, 4, 5, 6, kInfinity, 8, 9, 1, kNaN}), weights(bf16, {5, 40})));
  output(ops::matmul(b, input(bf16, {3, 6}), cycling(bf16, {6, 40}, {1, 2, 3, kInfinity}, 10)));
  output(filtered(ops::to_channels_last(b, input(bf16, {1, 3, 9, 9})), {16, 7, 7, 3}, square(2, 3)));
  output(filtered(input(bf16, {1, 4, 5, 10}), {6, 3, 3, 5}, square(1, 1), 2));
  output(filtered(input(bf16, {1, 21, 18, 32}), {80, 3, 3, 32}, square(1, 1)));
  check({{}}, {{"cpu", "avx512_amx", "bf16"}, {"cpu", "avx512_bf16", "bf16"}, {"cpu", "", "winograd"}});
}

TEST_F(Cpu, NarrowGroups) {
  const Value x = input(f32, {2, 5, b.symbol("w", 1), 48});
  for (const int64_t groups : {24, 12, 6, 3}) {
    output(with_epilogue(conv(x, 48, 3, square(1, 1), groups)));
    output(conv(x, 48, 3, square(2, 1), groups));
    output(conv(x, 48, 2, square(1, 2, 2), groups));
  }
  output(conv(cycling(f32, {1, 2, 2, 20}, {1, 2, 3, 4, 5, kNaN, 7, 8, 9, 10}), 20, 3, square(1, 1), 5));
  check({{16}, {1}, {37}}, {{"cpu", "", "depthwise"}});
}

TEST_F(Cpu, ChainsOfNarrowTypes) {
  const Value x = input(f32, {1, 60, 60, 3});
  const ops::Pool pool{ops::Pool::Kind::max, {3, 3}, square(2, 1)};
  const Value steps = ops::apply(b, Opcode::round, {ops::apply(b, Opcode::mul, conv(x, 40, 3, square(1, 1)), 200)});
  output(pool, {ops::cast(b, steps, u8)});
  const Value halves = ops::cast(b, conv(x, 48, 1, square(1, 0)), bf16);
  output(ops::Conv{square(1, 1), 48}, {halves, weights(bf16, {48, 3, 3, 1})});
  check({{}}, {{"cpu", "", "chain"}});
}

TEST_F(Cpu, QuantisingRegisterChains) {
  using enum Opcode;
  const auto real = [&](Value steps, double zero, double scale) {
    return ops::apply(b, mul, ops::apply(b, sub, ops::cast(b, steps, f32), zero), scale);
  };
  for (const DType type : {u8, i8}) {
    const auto quantised = [&](Value x, double zero) {
      return ops::cast(b, ops::apply(b, add, ops::apply(b, round, {ops::apply(b, div, x, 0.5)}), zero), type);
    };
    const Value x = cycling(f32, {5, 149}, {kNaN, -kInfinity, -300, -2.25, -0.0, 0.25, 0.75, 63.6, 127.7, 1e10, 3});
    const Value residual = real(input(type, {5, 149}, type == u8 ? 0 : -128, 128), 3, 0.125);
    output(quantised(ops::apply(b, add, {residual, real(quantised(x, 7), 7, 0.5)}), -5));
    output(ops::cast(b, ops::apply(b, round, {ops::apply(b, mul, x, 2)}), type));
    output(ops::cast(b, ops::apply(b, mul, {x, weights(f32, {5, 1})}), type));
  }
  const Value sums = ops::apply(b, sub, {input(i32, {3, 70}, -1e9, 1e9), weights(i32, {70}, -1e9, 1e9)});
  for (const DType type : {bf16, f16}) {
    const Value halves = ops::cast(b, ops::apply(b, mul, ops::cast(b, sums, f32), 5e-5), type);
    output(ops::apply(b, relu, {ops::apply(b, add, {halves, cycling(type, {3, 70}, {kNaN, 1, -kInfinity, 0.5})})}));
  }
  check();
}

TEST_F(Cpu, RandomRegisterChains) {
  using enum Opcode;
  std::mt19937 random(1);
  const auto pick = [&]<class T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  for (int graph = 0; graph < 60; ++graph) {
    const Shape shape = {pick({1, 5, 9}), pick({3, 16, 70, 300})};
    const Value steps = input(pick({u8, i8}), pick({shape, Shape{1, shape[1]}, Shape{shape[0], 1}}), 0, 100);
    Values seen = {input(f32, shape, -50, 50), ops::cast(b, ops::apply(b, add, {steps, steps}), f32),
                   ops::cast(b, input(pick({bf16, f16, i32}), shape, -50, 50), f32)};
    Value x = seen[0];
    for (int step = 0; step < 10; ++step) {
      const Value other = seen[random() % seen.size()];
      const Value scaled = ops::apply(b, mul, ops::apply(b, sub, ops::cast(b, steps, f32), step), 0.25);
      x = pick({ops::apply(b, pick({add, sub, max}), pick({Values{x, other}, Values{other, x}})),
                ops::apply(b, pick({add, sub, mul, div, min, max}), x, pick({-1.5, 0.75, 40.0})),
                ops::apply(b, pick({round, relu, abs}), {x}), ops::apply(b, add, {scaled, x}),
                ops::cast(b, ops::cast(b, x, pick({u8, i8, bf16, f16, i32})), f32)});
      seen.push_back(x);
    }
    output(ops::cast(b, ops::apply(b, add, {x, seen[0]}), pick({f32, u8, i8, bf16, f16})));
  }
  check();
}

TEST_F(Cpu, RegisterChainsOnBytesThatAreAlreadyWidened) {
  using enum Opcode;
  const Value steps = input(u8, {4, 64}, 0, 100);
  const Value doubled = ops::cast(b, ops::apply(b, add, {steps, steps}), f32);
  output(ops::apply(b, add, {doubled, ops::apply(b, mul, ops::apply(b, sub, ops::cast(b, steps, f32), 30), 0.25)}));
  check();
}

TEST_F(Cpu, OneDnn) {
  if (CAMSHAFT_HAS_ONEDNN == 0) GTEST_SKIP() << "the build found no oneDNN";
  setenv("CAMSHAFT_CPU_LIBRARIES", "all", 1);
  output(with_epilogue(conv(input(f32, {2, 9, 8, 12}), 20, 3, {{2, 1}, {1, 2}, {1, 0}, {0, 2}}, 2)));
  output(ops::matmul(b, input(f32, {2, 7, 33}), ops::transpose(b, weights(f32, {20, 33}), {1, 0})));
  output(with_epilogue(ops::matmul(b, input(bf16, {40, 64}), weights(bf16, {64, 48}))));
  for (const DType type : {u8, i8}) {
    const Value x = input(type, {1, 6, 6, 64}, type == u8 ? 0 : -128, type == u8 ? 256 : 128);
    output(ops::cast(b, b.add1(ops::Conv{square(1, 1)}, {x, weights(i8, {32, 3, 3, 64}, -128, 128)}), f32));
  }
  // On the best instruction set only, whose name the others do not start with.
  check({{}}, {{"cpu", cpu::instruction_sets()[0], "onednn"}});
  unsetenv("CAMSHAFT_CPU_LIBRARIES");
}

TEST_F(Cpu, MultiplyAddAndClampAsOneStep) {
  using enum Opcode;
  const Value x = cycling(f32, {3, 37}, {kNaN, -kInfinity, -2, -0.0, 0.3, 1, 7});
  const auto affine = [&] {
    return ops::apply(b, add, {weights(f32, {3, 1}), ops::apply(b, mul, {x, weights(f32, {37})})});
  };
  output(ops::apply(b, relu, {affine()}));
  output(ops::apply(b, max, ops::apply(b, min, affine(), -0.5), 0.25));
  output(ops::apply(b, min, ops::apply(b, max, affine(), 0.25), -0.5));
  output(ops::apply(b, mul, {x, ops::apply(b, max, ops::apply(b, min, affine(), 1), 0)}));
  check();
}

TEST_F(Cpu, LongReductions) {
  using enum ops::Reduce::Kind;
  output(ops::Reduce{mean, {1}}, {input(f32, {2, 70001}, 0, 1)});
  output(ops::Reduce{max, {0}}, {input(f32, {530, 261})});
  output(ops::Reduce{sum, {0, 2}}, {input(i32, {300, 3, 231}, -100, 100)});
  check();
}

TEST_F(Cpu, AttentionOverSeveralBlocks) {
  output(ops::Attention{0.3, true}, {input(f32, {1, 4, 61, 8}), input(f32, {1, 2, 75, 8}), input(f32, {1, 2, 75, 19})});
  output(ops::Attention{0.3}, {input(f32, {1, 1, 26, 4}), input(f32, {1, 1, 2900, 4}), input(f32, {1, 1, 2900, 4}),
                               input(f32, {1, 1, 1, 2900})});
  check();
}

TEST_F(Cpu, ResultsDoNotDependOnTheThreads) {
  const Value x = input(f32, {1, 56, 56, 16});
  const Value y = conv(relu6(depthwise(relu6(conv(x, 96, 1, square(1, 0))), 3, square(2, 1))), 32, 1, square(1, 0));
  const Value z = ops::reshape(b, conv(y, 64, 3, square(1, 1)), {1, 2, 392, 64});
  const Value attended = b.add1(ops::Attention{0.01}, {z, z, z});
  output(ops::Reduce{ops::Reduce::Kind::sum, {0, 1, 2, 3}}, {attended});
  output(ops::Norm{{2}}, {attended});
  const Graph graph = b.finish();
  const std::vector<Tensor> inputs = {random_tensor(f32, {1, 56, 56, 16}, 1)};
  const std::vector<Tensor> alone = run_on(cpu::make_backend(1), graph, inputs);
  for (const int threads : {2, 3, 7}) {
    const std::vector<Tensor> together = run_on(cpu::make_backend(threads), graph, inputs);
    for (size_t i = 0; i < alone.size(); ++i) {
      EXPECT_EQ(std::memcmp(together[i].data(), alone[i].data(), alone[i].bytes()), 0) << threads << " threads";
    }
  }
}

TEST(CpuBackend, RefusesAnUnknownInstructionSet) {
  EXPECT_THROW(cpu::make_backend(1, "mmx"), Error);
  for (const std::string& name : cpu::instruction_sets()) {
    EXPECT_EQ(cpu::make_backend(1, name)->device().architecture, name);
  }
}

}  // namespace
}  // namespace camshaft::core::test
