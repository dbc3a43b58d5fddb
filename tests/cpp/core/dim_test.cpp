#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/bytes.h"
#include "ir/view.h"
#include "ops/loops.h"
#include "ops/make.h"

namespace camshaft::core {
namespace {

const Dim batch(Symbol{0, "batch"});
const Dim length(Symbol{1, "length"});

TEST(Dim, ProvesWhatModelsNeed) {
  EXPECT_EQ(floor_div(batch * length * 768, 64), batch * length * 12);
  EXPECT_EQ(exact_div(batch * (length + 1) * 6, (length + 1) * 2), batch * 3);
  EXPECT_EQ(floor_div(floor_div(length + 1, 2) + 1, 2), floor_div(length + 3, 4));
  EXPECT_EQ(min(length, INT64_MAX), length);
  EXPECT_EQ(broadcast(min(length, 512), length), length);
  EXPECT_EQ(broadcast(broadcast(batch, length), batch), broadcast(length, batch));
  EXPECT_EQ(is_at_most(floor_div(length, 2) * 2, length), 1);
  EXPECT_EQ(is_equal(length * 2, 7), 0);
  EXPECT_EQ((batch * length * 2 - 1).str(), "2*batch*length-1");
}

/// A random formula beside its value at one point, worked out with plain integers.
struct Sample {
  Dim formula;
  int64_t value;
};

int64_t plain_floor_div(int64_t a, int64_t b) { return b == 0 ? 0 : static_cast<int64_t>(std::floor(1.0L * a / b)); }

Sample random_formula(std::mt19937& random, const std::vector<Sample>& leaves, int depth) {
  if (depth == 0 || random() % 6 == 0) {
    const auto constant = static_cast<int64_t>(random() % 12) - 3;
    return random() % 2 == 0 ? Sample{constant, constant} : leaves[random() % leaves.size()];
  }
  const auto [a, x] = random_formula(random, leaves, depth - 1);
  const auto [b, y] = random_formula(random, leaves, depth - 1);
  // clang-format off
  switch (random() % 11) {
    case 0: return {a + b, x + y};
    case 1: return {a - b, x - y};
    case 2: return {a * b, x * y};
    case 3: return {floor_div(a, b), plain_floor_div(x, y)};
    case 4: return {ceil_div(a, b), -plain_floor_div(-x, y)};
    case 5: return {floor_mod(a, b), y == 0 ? 0 : x - plain_floor_div(x, y) * y};
    case 6: return {min(a, b), std::min(x, y)};
    case 7: return {max(a, b), std::max(x, y)};
    case 8: return {is_at_most(a, b), x <= y ? 1 : 0};
    case 9: return {select(is_equal(a, 2), b, a), x == 2 ? y : x};
    default: return {is_equal(a, b), x == y ? 1 : 0};
  }
  // clang-format on
}

TEST(Dim, SimplifiesWithoutChangingValues) {
  std::mt19937 random(1);
  const Shape symbols = {batch, Dim(Symbol{1, "bounded", 1, 9}), Dim(Symbol{2, "signed", -4, 4})};
  for (int trial = 0; trial < 20000; ++trial) {
    const Ints point = {static_cast<int64_t>(random() % 8), static_cast<int64_t>(random() % 9) + 1,
                        static_cast<int64_t>(random() % 9) - 4};
    const auto [formula, value] =
        random_formula(random, {{symbols[0], point[0]}, {symbols[1], point[1]}, {symbols[2], point[2]}}, 3);
    ASSERT_EQ(formula.eval(point), value) << formula.str() << " on trial " << trial;
    ASSERT_TRUE(formula.lower() <= value && value <= formula.upper()) << formula.str();
    ASSERT_TRUE(!formula.divisible_by(4) || value % 4 == 0) << formula.str();
    ASSERT_EQ(formula.substitute([&](const Symbol& symbol) { return point[symbol.id]; }), value) << formula.str();
    ByteWriter out;
    formula.write(out);
    ByteReader in(out.bytes());
    ASSERT_EQ(Dim::read(in, symbols.size()), formula);
  }
}

TEST(Dim, SlicesAsPythonDoes) {
  const Dim start(Symbol{0, "start", -20, 20});
  const Dim step(Symbol{2, "step", -3, 3});
  const ops::Range range = ops::python_range(length, start, -2, step);
  const auto at = [&](const Ints& point) { return eval(Shape{range.start, range.size}, point); };
  EXPECT_EQ(at({1, 10, 3}), (Ints{1, 3}));    // range(10)[1:-2:3]
  EXPECT_EQ(at({-20, 10, 1}), (Ints{0, 8}));  // range(10)[-20:-2]
  EXPECT_EQ(at({20, 10, -1}), (Ints{9, 1}));  // range(10)[20:-2:-1]
  EXPECT_EQ(at({3, 10, -2})[1], 0);           // range(10)[3:-2:-2]
  EXPECT_EQ(ops::python_range(length, INT64_MAX, INT64_MIN, -1).size, length);
}

Ints addresses(const View& view) {
  Ints all;
  ops::for_each_index(eval(view.shape), [&](const Ints& index) {
    all.push_back(view.offset.value() + ops::dot(index, eval(view.strides)));
  });
  return all;
}

TEST(View, ReshapesKeepTheOrderOfElements) {
  std::mt19937 random(2);
  int expressible = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Ints sizes = {2, 3, 1, 4};
    Ints order = {0, 1, 2, 3};
    std::shuffle(sizes.begin(), sizes.end(), random);
    std::swap(order[random() % 4], order[random() % 4]);
    Shape roomy = shape_of(sizes);
    Shape steps(4, 1);
    const size_t spread = random() % 4;
    steps[spread] = static_cast<int64_t>(random() % 2) + 1;
    roomy[spread] = roomy[spread] * steps[spread];
    const View view = View::dense(roomy).sliced(Shape(4, 0), steps, shape_of(sizes)).transposed(order);
    Shape to(3, 1);
    for (const int64_t factor : {2, 2, 2, 3}) {
      Dim& size = to[random() % 3];
      size = size * factor;
    }
    const std::optional<View> reshaped = view.reshaped(to);
    if (!reshaped) continue;
    ++expressible;
    ASSERT_EQ(addresses(*reshaped), addresses(view));
  }
  EXPECT_GT(expressible, 500);
}

TEST(View, SplitsHeadsOutOfAPackedProjection) {
  const View packed = View::dense({batch * length, 96}).sliced({0, 32}, {1, 1}, {batch * length, 32});
  EXPECT_EQ(packed.reshaped({batch, length, 4, 8}), (View{{batch, length, 4, 8}, {length * 96, 96, 8, 1}, 32}));
  EXPECT_FALSE(packed.reshaped({batch * length * 32}));
}

}  // namespace
}  // namespace camshaft::core
