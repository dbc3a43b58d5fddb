#include <gtest/gtest.h>

#include "fused/layers.h"
#include "ops/movement.h"

namespace camshaft::core::test {
namespace {

/// Two taps for each of `size` positions, as a linear resize has.
Value blend(Layers& g, Value x, int64_t axis, int64_t size) {
  Ints shape(4, 1);
  shape[axis] = size;
  const auto from = static_cast<double>(g.b.shape(x)[axis].value());
  const auto tap = [&](uint64_t seed) {
    const Value indices = g.b.constant(random_tensor(DType::i64, {size}, seed, -from, from));
    return ops::apply(g.b, Opcode::mul, {ops::take(g.b, x, indices, axis), g.weights(shape)});
  };
  const Value first = tap(axis);
  return g.add(first, tap(axis + 10));
}

TEST(GatheredMaths, BilinearResize) {
  Layers g(DType::f16);
  const Value x = g.input({g.b.symbol("batch", 1), 5, 7, 24});
  g.check(blend(g, blend(g, x, 1, 11), 2, 13), "gathered_maths", {{3}, {1}});
}

TEST(GatheredMaths, ResizeIntoAnotherLayout) {
  Layers g(DType::f16);
  g.check(ops::to_channels_first(g.b, blend(g, blend(g, g.input({2, 5, 7, 3}), 1, 9), 2, 16)), "gathered_maths");
}

TEST(GatheredMaths, ElementsOfRows) {
  Layers g(DType::f32);
  const Value indices = g.b.constant(random_tensor(DType::i32, {1, 6, 12}, 1, 0, 19));
  const Value picked = g.b.add1(ops::Gather{{0, 1, ops::kIndexed}, {3, 6, 12}}, {g.input({3, 6, 19}), indices});
  g.check(g.add_bias(picked), "gathered_maths");
}

}  // namespace
}  // namespace camshaft::core::test
