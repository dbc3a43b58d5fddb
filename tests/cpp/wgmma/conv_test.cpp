#include <gtest/gtest.h>

#include "layers.h"
#include "ops/make.h"

namespace camshaft::core::test {
namespace {

Value max_pool(Layers& n, Value x, int64_t padding, bool ceil_mode) {
  const ops::Window window{{2, 2}, {1, 1}, {padding, padding}, {padding, padding}};
  return n.b.add1(ops::Pool{ops::Pool::Kind::max, {3, 3}, window, ceil_mode}, {x});
}

TEST(WgmmaConv, ThreeByThreeWithResidual) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1), height = n.b.symbol("height", 1);
  const Value x = n.input({batch, height, 14, 128});
  n.check({n.apply(Opcode::relu, n.add(n.conv(x, 128, 3), x))}, {{2, 14}, {1, 1}, {3, 5}});
}

TEST(WgmmaConv, ManyTilesForEachBlock) {
  Layers n;
  n.check({n.conv(n.input({5, 120, 120, 16}), 16, 3)});
}

TEST(WgmmaConv, AsymmetricAtAnySize) {
  Layers n;
  const Dim height = n.b.symbol("height", 8), width = n.b.symbol("width", 8);
  const Value y = n.conv(n.input({2, height, width, 72}), 88, {3, 2}, {{2, 3}, {1, 2}, {0, 2}, {1, 1}});
  n.check({y}, {{21, 30}, {8, 8}, {9, 41}});
}

TEST(WgmmaConv, DilatedAndUnevenlyPadded) {
  Layers n;
  n.check({n.conv(n.input({2, 11, 17, 32}), 40, {2, 3}, {{1, 1}, {3, 2}, {2, 0}, {1, 3}})});
}

TEST(WgmmaConv, UnpaddedInBrainFloat) {
  Layers n(DType::bf16);
  n.check({n.conv(n.input({2, 12, 13, 96}), 64, {3, 3}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}})});
}

TEST(WgmmaConv, TensorFloat) {
  Layers n(DType::f32);
  n.check({n.conv(n.input({2, 9, 9, 40}), 48, 3)});
}

TEST(WgmmaConv, OneAxis) {
  Layers n;
  const Dim length = n.b.symbol("length", 5);
  n.check({n.conv(n.input({2, length, 80}), 96, {5}, {{2}, {1}, {2}, {1}})}, {{150}, {5}});
}

TEST(WgmmaConv, OddChannelsFromChannelsFirst) {
  Layers n;
  n.check({n.conv(ops::to_channels_last(n.b, n.input({2, 21, 10, 12})), 35, 3)});
}

TEST(WgmmaConv, WeightsThatAreInputs) {
  Layers n;
  const ops::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  n.check({n.b.add1(conv, {n.input({1, 9, 9, 72}), n.input({40, 3, 3, 72})}),
           n.b.add1(conv, {n.input({1, 9, 9, 3}), n.input({40, 3, 3, 3})})});
}

TEST(WgmmaConv, Groups) {
  Layers n;
  n.check({n.conv(n.input({1, 9, 9, 128}), 96, 3, 1, 2), n.conv(n.input({2, 10, 10, 128}), 128, 3, 1, 32),
           n.conv(n.input({2, 10, 10, 60}), 150, 3, 2, 3)});
}

TEST(WgmmaConv, PatchesFromWideInput) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value image = ops::cast(n.b, n.input({batch, 3, 48, 64}, DType::f32), DType::f16);
  n.check({n.conv(ops::to_channels_last(n.b, image), 192, {16, 16}, {{16, 16}, {1, 1}, {0, 0}, {0, 0}})}, {{2}, {7}});
}

TEST(WgmmaConv, ShortcutAndNextReduction) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value expanded = n.conv(n.input({batch, 9, 9, 64}), 256, 1);
  const Value sum = n.apply(Opcode::relu, n.add(expanded, n.conv(n.input({batch, 17, 18, 136}), 256, 1, 2)));
  n.check({sum, n.apply(Opcode::relu, n.conv(sum, 64, 1))}, {{4}, {1}});
}

TEST(WgmmaConv, ExpansionAndNextReduction) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  const Value expanded = n.conv(n.input({batch, 28, 28, 24}), 128, 1);
  const Value sum = n.apply(Opcode::relu, n.add(expanded, n.input({batch, 28, 28, 128})));
  n.check({sum, n.apply(Opcode::relu, n.conv(sum, 40, 1))}, {{45}, {1}});
}

TEST(WgmmaConv, Transposed) {
  Layers n;
  const Dim height = n.b.symbol("height", 1);
  const Value x = n.input({2, height, 9, 64});
  const Value doubled =
      n.b.add1(ops::ConvTranspose{{{2, 2}, {1, 1}, {0, 0}, {0, 0}}}, {x, n.constant({32, 2, 2, 64}, 64)});
  const Value uneven =
      n.b.add1(ops::ConvTranspose{{{2, 3}, {1, 1}, {1, 2}, {1, -1}}}, {x, n.constant({32, 3, 7, 64}, 256)});
  n.check({n.add(doubled, n.input({2, 1, 18, 32})), n.add(uneven, n.constant({32}))}, {{7}, {1}}, "wgmma_transposed");
}

TEST(WgmmaConv, Pooled) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1);
  const auto pooled = [&](Value x) {
    return n.b.add1(ops::Pool{ops::Pool::Kind::max, {2, 2}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}}, {x});
  };
  const Value narrow = pooled(n.apply(Opcode::relu, n.conv(n.input({batch, 10, 14, 80}), 72, 3)));
  const Value wide = pooled(n.conv(n.input({batch, 2, 150, 16}), 16, {5, 3}, {{1, 1}, {1, 1}, {2, 1}, {2, 1}}));
  n.check({narrow, wide}, {{3}, {1}}, "wgmma_pooled");
}

TEST(WgmmaConv, Volume) {
  Layers n;
  const Dim batch = n.b.symbol("batch", 1), frames = n.b.symbol("frames", 1, 64);
  const Value x = n.input({batch, frames, 6, 7, 80});
  const Value y = n.conv(x, 48, {3, 3, 3}, {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}});
  n.check({n.apply(Opcode::relu, n.add(y, n.input({batch, frames, 6, 7, 48})))}, {{2, 4}, {1, 1}});
}

TEST(WgmmaConv, UnevenVolumeInAnotherLayout) {
  Layers n;
  const Value x = ops::to_channels_last(n.b, n.input({2, 20, 9, 6, 7}));
  const Value y = n.conv(x, 24, {2, 3, 2}, {{2, 2, 1}, {3, 1, 2}, {2, 1, 0}, {0, 1, 1}});
  n.check({n.add(y, n.input({2, 1, 1, 1, 24}))});
}

Value upsampled(Layers& n, Value x) {
  const Shape shape = n.b.shape(x);
  const Value pixels = ops::reshape(n.b, x, {shape[0], shape[1], 1, shape[2], 1, shape[3]});
  const Value repeated = ops::broadcast_to(n.b, pixels, {shape[0], shape[1], 2, shape[2], 2, shape[3]});
  return ops::reshape(n.b, repeated, {shape[0], shape[1] * 2, shape[2] * 2, shape[3]});
}

TEST(WgmmaConv, AfterUpsampling) {
  Layers n;
  const Dim height = n.b.symbol("height", 1);
  const Value y = n.conv(upsampled(n, n.input({2, height, 9, 64})), 40, 3);
  const Value clamped = n.apply(Opcode::relu, n.conv(upsampled(n, n.input({1, 3, 3, 64})), 40, 3));
  n.check({n.add(y, n.input({2, 1, 18, 40})), clamped}, {{7}, {1}}, "wgmma_upsampled");
}

TEST(WgmmaConv, UnevenTapsAfterUpsampling) {
  Layers n(DType::bf16);
  const Value y = n.conv(upsampled(n, n.input({1, 5, 6, 16})), 24, {4, 5}, {{1, 1}, {1, 1}, {0, 2}, {3, 2}});
  n.check({y}, {{}}, "wgmma_upsampled");
}

TEST(WgmmaConv, WeightsWhoseSumsOverflowAfterUpsampling) {
  Layers n;
  const Value x = ops::apply(n.b, Opcode::mul, n.input({1, 4, 4, 16}), 0x1p-10);
  const Value weights = n.b.constant(random_tensor(DType::f16, {16, 3, 3, 16}, 1, 20000, 60000));
  const Value stored = ops::concat(n.b, {x, x}, 0);
  n.check({n.b.add1(ops::Conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {upsampled(n, stored), weights})}, {{}},
          "wgmma_upsampled");
}

TEST(WgmmaStem, PooledAtAnySize) {
  Layers n;
  const Dim height = n.b.symbol("height", 7), width = n.b.symbol("width", 7);
  const Value y = n.conv(ops::to_channels_last(n.b, n.input({2, 3, height, width})), 64, 7, 2);
  n.check({max_pool(n, y, 1, false)}, {{64, 250}, {7, 7}, {37, 61}}, "wgmma_stem");
}

TEST(WgmmaStem, WideInputAndUnpaddedPool) {
  Layers n(DType::bf16);
  const Value image = ops::cast(n.b, n.input({1, 3, 40, 44}, DType::f32), DType::bf16);
  const Value y = n.apply(Opcode::relu, n.conv(ops::to_channels_last(n.b, image), 96, 3, 2));
  n.check({max_pool(n, y, 0, true)}, {{}}, "wgmma_stem");
}

TEST(WgmmaStem, ChannelsLastWithStrideOne) {
  Layers n;
  const Value y = n.conv(n.input({2, 19, 131, 5}), 22, {2, 3}, {{2, 1}, {1, 1}, {0, 2}, {1, 0}});
  n.check({n.apply(Opcode::silu, y)}, {{}}, "wgmma_stem");
}

}  // namespace
}  // namespace camshaft::core::test
