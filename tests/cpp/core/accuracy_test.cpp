// The default tolerance, `Engine::accuracy` and `check_report`, through the public API.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "camshaft/calibration.h"
#include "camshaft/camshaft.h"
#include "camshaft/check.h"
#include "compiler/accuracy/sample_subset.h"
#include "support/harness.h"

namespace camshaft {
namespace {

using core::test::random_tensor;
using core::test::relative_error;

constexpr int64_t kRows = 200, kWidth = 32;

/// Each row lies far out along (1, 1, ...), which no scale for a channel or a row can set apart.
Tensor lopsided_input() {
  Tensor x = random_tensor(DType::f32, {kRows, kWidth}, 1);
  const Tensor offsets = random_tensor(DType::f32, {kRows}, 4);
  for (int64_t i = 0; i < x.size(); ++i) x.as<float>()[i] += 600 * offsets.as<float>()[i / kWidth];
  return x;
}

Graph network(bool gives_labels = false) {
  Graph graph;
  const Tensor w = random_tensor(DType::f32, {kWidth, kWidth}, 2), v = random_tensor(DType::f32, {kWidth, 16}, 3);
  // Its columns sum to zero.
  for (int64_t i = 0; i < w.size() / 2; ++i) w.as<float>()[i] = -w.as<float>()[i + w.size() / 2];
  Value y = graph.input("x", DType::f32, {"rows", kWidth});
  y = graph.op("MatMul", {y, graph.constant(w.view())}, {}, 1, "first")[0];
  y = graph.op("MatMul", {graph.op("Relu", {y})[0], graph.constant(v.view())}, {}, 1, "second")[0];
  graph.output("y", gives_labels ? graph.op("ArgMax", {y}, {{"axis", int64_t{1}}})[0] : y);
  return graph;
}

Sample sample() { return {{{"x", lopsided_input()}}}; }

Engine in_int8(const Graph& graph, std::optional<double> tolerance = {}) {
  BuildOptions options{{.tune = false}, Precision::int8};
  options.samples = [left = std::optional(sample())]() mutable { return std::exchange(left, std::nullopt); };
  options.tolerance = tolerance;
  return build(graph, options);
}

Tensor result_of(const Engine& engine) { return engine.run({{"x", lopsided_input().view()}})[0].second; }
Tensor right_result(const Graph& graph) { return result_of(build(graph, {{.device = "reference"}})); }
double true_error(const Engine& engine) { return relative_error(result_of(engine), right_result(network())); }
Engine reloaded(const Engine& engine) { return load(std::as_bytes(std::span<const char>(engine.serialize()))); }

TEST(Accuracy, Int8HoldsTheDefaultToleranceAndThePlanKeepsTheResult) {
  const Engine engine = in_int8(network());
  EXPECT_LT(true_error(engine), kEightBitTolerance);
  EXPECT_NEAR(engine.accuracy().at("y"), true_error(engine), 1e-4);
  EXPECT_EQ(reloaded(engine).accuracy(), engine.accuracy());
}

TEST(Accuracy, RangesKeepWhatWasWidened) {
  const Engine engine = in_int8(network());
  BuildOptions options{{.tune = false}, Precision::int8};
  options.ranges = read_calibration_cache(write_calibration_cache(ranges_of(engine), Calibration::best));
  EXPECT_EQ(build(network(), options).graph_text(), engine.graph_text());
}

TEST(Accuracy, LabelsCountByTheShareThatDiffer) {
  const Graph graph = network(true);
  EXPECT_EQ(core::to_ints(result_of(in_int8(graph, 0.001))), core::to_ints(right_result(graph)));
  const Engine loose = in_int8(graph, INFINITY);
  EXPECT_GT(loose.accuracy().at("y"), 0.2);
  EXPECT_EQ(check_report(loose, sample()).outputs, loose.accuracy());
}

TEST(Accuracy, CheckFindsWhatQuantisingCostsUnlessItHasOnlyAPlan) {
  const Engine engine = in_int8(network(), INFINITY);
  const CheckReport report = check_report(engine, sample());
  EXPECT_GT(true_error(engine), 0.5);
  EXPECT_NEAR(report.outputs.at("y"), true_error(engine), 1e-4);
  EXPECT_TRUE(report.not_compared.empty());
  const auto culprit = std::ranges::find_if(report.layers, [](const LayerCheck& layer) { return layer.error > 0.1; });
  ASSERT_NE(culprit, report.layers.end());
  EXPECT_EQ(culprit->sources.at(0), "first");

  const CheckReport of_plan = check_report(reloaded(engine), sample());
  EXPECT_LT(of_plan.outputs.at("y"), 0.01);
  EXPECT_EQ(of_plan.not_compared.size(), 1);
}

TEST(SampleSubset, KeepsCopiesWithinItsBoundsInAnyOrder) {
  const auto kept = [](bool backwards, size_t most_bytes) {
    core::SampleSubset subset(5, most_bytes);
    const Tensor reused(DType::f32, {4});
    for (int i = 0; i < 40; ++i) {
      reused.as<float>()[0] = static_cast<float>(backwards ? 39 - i : i);
      subset.offer({{{"x", reused}}});
    }
    std::vector<float> firsts;
    for (const Sample& each : subset.kept()) firsts.push_back(each.inputs.at("x").as<float>()[0]);
    return firsts;
  };
  for (const auto& [most_bytes, count] : {std::pair<size_t, size_t>{1000, 5}, {50, 3}, {1, 1}}) {
    EXPECT_EQ(kept(false, most_bytes).size(), count);
    EXPECT_EQ(kept(false, most_bytes), kept(true, most_bytes));
  }
}

}  // namespace
}  // namespace camshaft
