// Control flow, data-dependent sizes and writes in place, on every back end.
#include <gtest/gtest.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "compiler/compile_plan.h"
#include "compiler/lower/memory_plan.h"
#include "ops/dynamic.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "support/errors.h"
#include "support/harness.h"

namespace camshaft::core::test {
namespace {

using Reals = std::vector<double>;

Tensor floats(const Ints& shape, const Reals& values) { return tensor_of_doubles(DType::f32, shape, values); }
Tensor single(DType dtype, int64_t value) { return tensor_of_ints(dtype, {}, Ints{value}); }

class Lowering : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    backend_ = GetParam() == "cuda" ? gpu() : GetParam() == "cpu" ? cpu::make_backend() : reference::make_backend();
    if (!backend_) GTEST_SKIP() << "no GPU";
  }

  void expect(const std::vector<Tensor>& inputs, const std::vector<std::pair<Ints, Reals>>& expected) {
    const std::vector<Tensor> outputs = run_on(backend_, b.finish(), inputs);
    ASSERT_EQ(outputs.size(), expected.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_EQ(std::pair(outputs[i].shape(), to_doubles(outputs[i])), expected[i]);
  }

  size_t layer_count() { return lower_for({b.finish()}, *backend_).blocks[0].layers.size(); }

  GraphBuilder b;
  std::shared_ptr<Backend> backend_;
};

TEST(MemoryPlan, KeepsSmallBranchesApartWhereTheyRunSideBySide) {
  const auto slots = [](int64_t rows, bool has_branches) {
    GraphBuilder b;
    const Value x = b.input("x", {DType::f32, {rows, 16}});
    for (const int64_t first_axis : {0, 1}) {
      Value y = x;
      for (int64_t i = 0; i < 5; ++i) y = b.add1(ops::Softmax{{(first_axis + i) % 2}}, {y});
      b.output("y" + std::to_string(first_axis), y);
    }
    Program program = lower_for({b.finish()}, *cpu::make_backend());
    plan_memory(program, {}, has_branches);
    return program.slot_count;
  };
  EXPECT_EQ(slots(4, false), 2U);
  EXPECT_EQ(slots(4, true), 4U);
  EXPECT_EQ(slots(1 << 20, true), 2U);
}

TEST_P(Lowering, NonZeroSizesLaterLayers) {
  const Value x = b.input("x", {DType::f32, {b.symbol("rows"), 3}});
  const Value found = ops::non_zero(b, x);
  b.output("positions", found);
  b.output("joined", ops::concat(b,
                                 {ops::apply(b, Opcode::neg, {ops::reshape(b, x, {b.shape(x)[0] * 3})}),
                                  ops::cast(b, ops::take(b, found, ops::from_dims(b, {1}, true), 0), DType::f32)},
                                 0));
  expect({floats({2, 3}, {1, 0, 3, 0, 0, 6})}, {{{2, 3}, {0, 0, 1, 0, 2, 2}}, {{9}, {-1, 0, -3, 0, 0, -6, 0, 2, 2}}});
  expect({floats({1, 3}, {0, 0, 0})}, {{{2, 0}, {}}, {{3}, {0, 0, 0}}});
  expect({floats({0, 3}, {})}, {{{2, 0}, {}}, {{0}, {}}});
}

TEST_P(Lowering, IfBranchesMayDifferInSize) {
  const Value flag = b.input("flag", {DType::boolean, {}});
  const Value x = b.input("x", {DType::f32, {3}});
  const auto branch = [&](bool doubles) {
    GraphBuilder inner = b.subgraph();
    const Value captured = inner.input("x", b.type(x));
    inner.output("y",
                 doubles ? ops::concat(inner, {captured, captured}, 0) : ops::slice_axis(inner, captured, 0, 2, 2, -2));
    return std::make_shared<Graph>(inner.finish());
  };
  const Dim size = b.symbol("size");
  b.output("y", ops::apply(b, Opcode::add,
                           b.add1(ops::If{branch(true), branch(false), {{DType::f32, {size}}}, {size}}, {flag, x}), 1));
  expect({single(DType::boolean, 1), floats({3}, {1, 2, 3})}, {{{6}, {2, 3, 4, 2, 3, 4}}});
  expect({single(DType::boolean, 0), floats({3}, {1, 2, 3})}, {{{2}, {4, 2}}});
}

TEST_P(Lowering, LoopsCarryGrowingValuesAndStackSlices) {
  const Value most = b.input("most", {DType::i64, {}});
  const Value x = b.input("x", {DType::f32, {1}});
  const Dim size = b.symbol("size");
  const Dim trips = b.symbol("trips");
  GraphBuilder body = b.subgraph();
  body.input("trip", {DType::i64, {}});
  const Value list = body.input("list", {DType::f32, {size}});
  const Value sum = body.add1(ops::Reduce{ops::Reduce::Kind::sum, {0}}, {list});
  const Value next = ops::apply(body, Opcode::add, {sum, body.input("x", b.type(x))});
  body.output("go_on", ops::apply(body, Opcode::less, next, 10));
  body.output("list", ops::concat(body, {list, next}, 0));
  body.output("sum", sum);
  const Values results = b.add(ops::Loop{std::make_shared<Graph>(body.finish()), 1, trips, {size, trips}},
                               {most, ops::scalar(b, DType::boolean, 1), x, x});
  b.output("list", results[0]);
  b.output("sums", results[1]);
  expect({single(DType::i64, INT64_MAX), floats({1}, {1})}, {{{5}, {1, 2, 4, 8, 16}}, {{4, 1}, {1, 3, 7, 15}}});
  expect({single(DType::i64, 2), floats({1}, {1})}, {{{3}, {1, 2, 4}}, {{2, 1}, {1, 3}}});
  expect({single(DType::i64, 0), floats({1}, {1})}, {{{1}, {1}}, {{0, 1}, {}}});
  expect({single(DType::i64, 300), floats({1}, {0})}, {{{301}, Reals(301)}, {{300, 1}, Reals(300)}});
}

TEST_P(Lowering, LoopsSwapCarriedValuesAndLeaveCapturesAlone) {
  const Value x = b.input("x", {DType::f32, {2}});
  const Value doubled = ops::apply(b, Opcode::mul, x, 2);
  GraphBuilder body = b.subgraph();
  const Value trip = body.input("trip", {DType::i64, {}});
  const Value first = body.input("first", b.type(x));
  const Value second = body.input("second", b.type(x));
  const Value captured = body.input("captured", b.type(x));
  const Value head =
      ops::apply(body, Opcode::add, {ops::slice_axis(body, captured, 0, 0, 1), ops::cast(body, trip, DType::f32)});
  body.output("go_on", ops::scalar(body, DType::boolean, 1));
  body.output("first", second);
  body.output("second", first);
  body.output("edited", body.add1(ops::Assign{{0}, {1}}, {captured, head}));
  const Values results = b.add(ops::Loop{std::make_shared<Graph>(body.finish()), 2, 3, {}},
                               {ops::from_dims(b, {3}, true), ops::scalar(b, DType::boolean, 1), x, doubled, doubled});
  for (const Value result : results) b.output("y" + std::to_string(result.id), result);
  expect({floats({2}, {1, 2})}, {{{2}, {2, 4}}, {{2}, {1, 2}}, {{3, 2}, {2, 4, 3, 4, 4, 4}}});
}

TEST_P(Lowering, AssignsInPlaceOnlyWhenTheOldValueIsDead) {
  const Value x = b.input("x", {DType::f32, {4}});
  const Value doubled = ops::apply(b, Opcode::mul, x, 2);
  b.output("y", b.add1(ops::Assign{{1}, {2}}, {doubled, ops::slice_axis(b, x, 0, 0, 2)}));
  EXPECT_EQ(layer_count(), 2U);
  expect({floats({4}, {1, 2, 3, 4})}, {{{4}, {2, 1, 6, 2}}});
  b.output("old", ops::slice_axis(b, doubled, 0, 1, 1));
  expect({floats({4}, {1, 2, 3, 4})}, {{{4}, {2, 1, 6, 2}}, {{1}, {4}}});
}

TEST_P(Lowering, AnOverlappingSourceIsReadAsItWas) {
  const Value x = ops::apply(b, Opcode::neg, {b.input("x", {DType::f32, {4}})});
  b.output("y", b.add1(ops::Assign{{1}, {1}}, {x, ops::slice_axis(b, x, 0, 0, 3)}));
  expect({floats({4}, {1, 2, 3, 4})}, {{{4}, {-1, -1, -2, -3}}});
}

TEST_P(Lowering, PartsOfAConcatenationAreWrittenInPlace) {
  const Value x = b.input("x", {DType::f32, {2, 2}});
  b.output("y", ops::transpose(
                    b, ops::concat(b, {ops::apply(b, Opcode::neg, {x}), ops::apply(b, Opcode::mul, x, 2)}, 1), {1, 0}));
  EXPECT_EQ(layer_count(), 2U);
  expect({floats({2, 2}, {1, 2, 3, 4})}, {{{4, 2}, {-1, -3, -2, -4, 2, 6, 4, 8}}});
}

TEST_P(Lowering, OutputsMayRepeatInputsAndConstants) {
  const Value x = b.input("x", {DType::f32, {2}});
  const Value negated = ops::apply(b, Opcode::neg, {x});
  for (const Value value : {x, negated, negated, ops::scalar(b, DType::f32, 7)})
    b.output("y" + std::to_string(b.graph().outputs().size()), value);
  expect({floats({2}, {1, 2})}, {{{2}, {1, 2}}, {{2}, {-1, -2}}, {{2}, {-1, -2}}, {{}, {7}}});
}

TEST_P(Lowering, BrokenRulesNameTheirNode) {
  const Value x = b.input("x", {DType::f32, {b.symbol("size")}});
  const Value index = b.input("index", {DType::i64, {}});
  b.set_origin({"pairs"});
  const Value pairs = ops::reshape(b, x, {floor_div(b.shape(x)[0], 2), 2});
  b.set_origin({"pick"});
  b.output("y", ops::take(b, pairs, index, 0));
  expect({floats({4}, {1, 2, 3, 4}), single(DType::i64, -1)}, {{{2}, {3, 4}}});
  expect_error(
      [&] {
        expect({floats({3}, {1, 2, 3}), single(DType::i64, 0)}, {});
      },
      {"\"pairs\"", "3 and 2 elements", "size = 3"});
  expect_error([&] { expect({floats({4}, {1, 2, 3, 4}), single(DType::i64, 5)}, {}); }, {"pick", "index 5", "[-2, 1]"});
}

INSTANTIATE_TEST_SUITE_P(On, Lowering, testing::Values("reference", "cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace camshaft::core::test
