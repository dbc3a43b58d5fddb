#include "ops/sample.h"

#include <numeric>

#include "ops/reduce.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Sample : public OpTest {
 protected:
  /// The settings' periods have no common factor, so 60 rows meet every combination.
  void draw(Value logits) {
    const Shape rows = {b.shape(logits)[0]};
    output(ops::Sample{},
           {logits, cycling(f32, rows, {0.7, 0, 1.5}), cycling(i64, rows, {0, 1, 40, 300}),
            cycling(f32, rows, {0.9, 1, 0.3, 0, 0.6}), cycling(i64, {1}, {-7}), input(i32, rows, 0, 999)});
  }
};

TEST_F(Sample, EveryCombinationOfSettings) {
  draw(input(f32, {b.symbol("rows"), 1001}, -6, 6));
  check({{60}, {1}, {0}}, {{"cuda", "", "sample"}});
}

TEST_F(Sample, AVocabularyWithTies) {
  draw(input(f16, {7, 20000}, -9, 9));
  draw(input(bf16, {5, 9001}, -9, 9));
  check();
}

TEST_F(Sample, StridedAndMaskedLogits) {
  draw(scattered(f32, {12, 37}, -3, 3));
  draw(input(f32, {12, b.symbol("choices", 1)}, -3, 3));
  draw(cycling(f32, {12, 50}, {-kInfinity, 0.5, -kInfinity, -0.0, 0, 1, -kInfinity}));
  draw(cycling(f32, {3, 9}, {-kInfinity}));
  check({{300}, {1}});
}

TEST_F(Sample, TheLargestOfAVocabulary) {
  output(ops::ArgReduce{2}, {input(f16, {b.symbol("rows"), 2, 30000})});
  output(ops::ArgReduce{1}, {input(f32, {3, 4099})});
  check({{2}, {1}}, {{"cuda", "", "sample"}});
}

/// How often each of the logits' positions is drawn, as the counter goes up.
std::vector<double> frequencies(const std::vector<double>& logits, double temperature, int64_t top_k, double top_p) {
  constexpr int64_t kDraws = 4000;
  GraphBuilder b;
  Ints counters(kDraws);
  std::iota(counters.begin(), counters.end(), 0);
  const Value row = b.constant(tensor_of_doubles(f32, {1, std::ssize(logits)}, logits));
  const auto real = [&](double x) { return b.constant(tensor_of_doubles(f32, {1}, std::vector{x})); };
  const auto integer = [&](int64_t x) { return b.constant(tensor_of_ints(i64, {1}, Ints{x})); };
  b.output("y", b.add1(ops::Sample{}, {ops::broadcast_to(b, row, {kDraws, std::ssize(logits)}), real(temperature),
                                       integer(top_k), real(top_p), integer(1), b.input("counter", {i64, {kDraws}})}));
  std::vector<double> shares(logits.size());
  for (const int64_t drawn : to_ints(run_reference(b.finish(), {tensor_of_ints(i64, {kDraws}, counters)})[0]))
    shares[drawn] += 1.0 / kDraws;
  return shares;
}

TEST(SampleReference, DrawsInProportionToTheWeightsThatRemain) {
  const std::vector<double> logits = {std::log(0.1), std::log(0.4), std::log(0.2), std::log(0.3)};
  const auto expect_shares = [](const std::vector<double>& actual, const std::vector<double>& expected) {
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], expected[i] == 0 ? 0 : 0.025) << i;
  };
  expect_shares(frequencies(logits, 1, 0, 1), {0.1, 0.4, 0.2, 0.3});
  expect_shares(frequencies(logits, 0.5, 0, 1), {1 / 30., 16 / 30., 4 / 30., 9 / 30.});
  expect_shares(frequencies(logits, 1, 3, 1), {0, 4 / 9., 2 / 9., 3 / 9.});
  expect_shares(frequencies(logits, 1, 0, 0.75), {0, 4 / 9., 2 / 9., 3 / 9.});
  expect_shares(frequencies(logits, 1, 3, 0.75), {0, 4 / 7., 0, 3 / 7.});
}

}  // namespace
}  // namespace camshaft::core::test
