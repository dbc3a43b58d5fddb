// The fast kernels' shortcuts, at the sizes and values where they stop being safe.
#include <gtest/gtest.h>

#include "fused/layers.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace camshaft::core::test {
namespace {

/// Rounding errors cancel among random terms, and add up among equal ones.
Tensor filled(const Ints& shape, double value) { return random_tensor(DType::f32, shape, 1, value, value); }

TEST(LongSums, ProductsOfEqualTerms) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    Layers g(dtype);
    const Dim depth = g.b.symbol("depth", 1);
    Case test =
        g.finish(ops::matmul(g.b, g.input({3, depth}), g.input({depth, 16})), "product", {{320}, {1}, {300'000}});
    test.input = [](size_t input, const Ints& shape) { return filled(shape, input == 0 ? 1.1 : 0.013); };
    check_all_tactics(test);
  }
}

TEST(LongSums, AttentionOverVeryManyKeys) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    Layers g(dtype);
    const Dim keys = g.b.symbol("keys", 1);
    const Values inputs = {g.input({1, 1, 2, 64}), g.input({1, 1, keys, 64}), g.input({1, 1, keys, 64})};
    Case test = g.finish(g.b.add1(ops::Attention{0.5}, inputs), "attention_plain", {{200}, {70'000}});
    test.input = [](size_t input, const Ints& shape) {
      return input == 2 ? random_tensor(DType::f32, shape, 3, 1, 1.2) : std::optional<Tensor>();
    };
    check_all_tactics(test);
  }
}

TEST(LongSums, GlobalPoolAndInstanceNormOfDynamicSize) {
  for (const bool is_norm : {false, true}) {
    Layers g(DType::f32);
    const Value x = g.input({g.b.symbol("images", 1), g.b.symbol("rows", 1), 7, 8});
    const Value y = is_norm ? g.b.add1(ops::Norm{{1, 2}, 1e-5, true}, {x})
                            : g.b.add1(ops::Reduce{ops::Reduce::Kind::mean, {1, 2}}, {x});
    Case test = g.finish(y, "channel_reduce", {{1, 1}, {1, 9000}, {700, 3}});
    test.input = [](size_t, const Ints& shape) { return random_tensor(DType::f32, shape, 2, 1, 3); };
    check_all_tactics(test);
  }
}

TEST(HugeScores, LeaveTheLargestKeyItsWeight) {
  Layers g(DType::f16);
  const Values inputs = {g.input({1, 2, 40, 64}), g.input({1, 2, 150, 64}), g.input({1, 2, 150, 64})};
  Case test = g.finish(g.b.add1(ops::Attention{0.125}, inputs), "attention_mma");
  test.input = [](size_t input, const Ints& shape) {
    const double bound = input < 2 ? 60'000 : 1;
    return random_tensor(DType::f32, shape, input, -bound, bound);
  };
  check_all_tactics(test);
}

}  // namespace
}  // namespace camshaft::core::test
