#include "backends/cpu/cpu.h"
#include "ops/dynamic.h"
#include "ops/movement.h"
#include "ops/special.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;
using Combine = ops::Scatter::Combine;
using ops::kIndexed;
using Gather = OpTest;
using Scatter = OpTest;
using Selection = OpTest;

TEST_F(Gather, Rows) {
  output(ops::take(b, weights(f16, {50, 24}), input(i64, {3, 7}, -50, 50), 0));
  output(ops::take(b, scattered(u8, {4, 9, 3}, 0, 256), scattered(i32, {5, 2}, -9, 9), 1));
  check();
}

TEST_F(Gather, ElementsAndCoordinates) {
  output(ops::Gather{{0, kIndexed}, {4, 8}}, {input(f32, {4, 6}), input(i64, {4, 8}, -6, 6)});
  output(ops::Gather{{kIndexed, kIndexed, 1}, {7, 4}},
         {input(f64, {3, 5, 4}), input(i64, {7, 1}, 0, 3), input(i32, {7, 1}, -5, 5)});
  check();
}

TEST_F(Gather, DynamicSizes) {
  const Dim n = b.symbol("n"), m = b.symbol("m", 3);
  output(ops::take(b, input(f32, {m, 8}), input(i64, {n}, -3, 3), 0));
  check({{300, 5}, {1, 3}, {0, 9}});
}

TEST_F(Scatter, RepeatedIndicesApplyInOrder) {
  const Values inputs = {input(f32, {3, 5}), input(f32, {3, 12}, 0.5, 1.5), input(i64, {3, 12}, -5, 5)};
  for (const Combine combine : {Combine::replace, Combine::add, Combine::mul, Combine::min, Combine::max}) {
    output(ops::Scatter{{0, kIndexed}, combine}, inputs);
  }
  check();
}

TEST_F(Scatter, SlicesWithAnyStrides) {
  output(ops::Scatter{{kIndexed, kIndexed, 1}, Combine::add},
         {scattered(i32, {3, 4, 6}, -9, 9), scattered(i32, {20, 6}, -9, 9), input(i64, {20, 1}, -3, 3),
          input(i32, {20, 1}, 0, 4)});
  check();
}

TEST_F(Scatter, DynamicSizes) {
  const Dim n = b.symbol("n");
  output(ops::Scatter{{kIndexed, 1}}, {input(f16, {700, 2}), input(f16, {n, 2}), input(i64, {n, 1}, 0, 700)});
  check({{2500}, {1}, {0}, {1500}});
}

TEST_F(Selection, NonZero) {
  const Dim n = b.symbol("n");
  output(ops::NonZero{}, {input(boolean, {n})});
  output(ops::NonZero{}, {scattered(boolean, {40})});
  check({{20'001}, {1}, {0}, {300}});
}

TEST_F(Selection, Suppress) {
  const Dim n = b.symbol("n");
  const Value boxes = ops::apply(b, Opcode::add, {input(f32, {2, n, 4}, 0, 3), cycling(f32, {4}, {0, 0, 3, 3})});
  const Value eligible = input(boolean, {2, n}, -1, 3), threshold = cycling(f32, {}, {0.5});
  for (const double limit : {0, 7, 1000})
    output(ops::NonMaxSuppression{}, {boxes, eligible, threshold, cycling(i64, {}, {limit})});
  check({{700}, {1}});
}

/// Runs on every back end there is, and expects an error that names the index.
void expect_bad_index(const Graph& graph, const std::vector<Tensor>& inputs, int64_t index, int64_t size) {
  const auto expect_fault = [&](const std::function<void()>& run) {
    try {
      run();
      ADD_FAILURE() << "index " << index << " was accepted";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(ops::index_fault_text(index, size)), std::string::npos) << error.what();
    }
  };
  expect_fault([&] { run_reference(graph, inputs); });
  expect_fault([&] { run_on(cpu::make_backend(), graph, inputs); });
  if (gpu()) expect_fault([&] { run_on(gpu(), graph, inputs); });
}

TEST(BadIndex, IsReportedAndNeverFollowed) {
  for (const bool scatters : {false, true}) {
    GraphBuilder b;
    const Value data = b.input("data", {f32, {b.symbol("n"), 4}}), updates = b.input("updates", {f32, {1, 4}});
    const Value indices = b.input("indices", {i64, {1, 1}});
    b.output("y", scatters ? b.add1(ops::Scatter{{kIndexed, 1}}, {data, updates, indices})
                           : b.add1(ops::Gather{{kIndexed, 1}, {1, 4}}, {data, indices}));
    for (const int64_t index : Ints{5, -6, int64_t{1} << 32, INT64_MIN}) {
      expect_bad_index(b.finish(), {Tensor(f32, {5, 4}), Tensor(f32, {1, 4}), tensor_of_ints(i64, {1, 1}, Ints{index})},
                       index, 5);
    }
  }
}

}  // namespace
}  // namespace camshaft::core::test
