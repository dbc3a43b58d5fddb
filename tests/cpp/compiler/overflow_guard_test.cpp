// Which tensors the overflow guard scans, and what it makes of its finds, on the default device.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "api/state.h"
#include "camshaft/engine.h"
#include "camshaft/graph.h"
#include "camshaft/overflow.h"
#include "compiler/overflow/checkpoints.h"
#include "support/errors.h"

namespace camshaft {
namespace {

using core::Ints;
using core::test::expect_error;

constexpr int64_t kWidth = 64;

Tensor normal(const Ints& shape, double deviation) {
  Tensor tensor(DType::f32, shape);
  std::mt19937 generator(static_cast<unsigned>(tensor.size()));
  std::normal_distribution<float> distribution(0, static_cast<float>(deviation));
  for (float& value : tensor.as<float>()) value = distribution(generator);
  return tensor;
}

struct Net : Graph {
  Value apply(const std::string& type, const std::vector<std::optional<Value>>& inputs, const Attributes& more = {}) {
    return op(type, inputs, more, 1, type + std::to_string(count++))[0];
  }
  Value conv(Value x, int64_t taps) {
    const Value weights = constant(normal({kWidth, kWidth, taps, taps}, 0.125 / static_cast<double>(taps)).view());
    return apply("Conv", {x, weights, constant(normal({kWidth}, 1).view())}, {{"pads", Ints(4, taps / 2)}});
  }
  Value linear(Value x) { return apply("MatMul", {x, constant(normal({kWidth, kWidth}, 0.125).view())}); }
  Value norm(Value x) { return apply("LayerNormalization", {x, constant(normal({kWidth}, 1).view())}); }
  Value image() { return input("x", DType::f32, {1, kWidth, 8, 8}); }
  Value rows() { return input("x", DType::f32, {"rows", kWidth}); }
  Engine built(Value y, Precision precision = Precision::fp16) {
    output("y", y);
    BuildOptions options;
    options.precision = precision;
    options.tune = false;
    return build(*this, options);
  }

  int count = 0;
};

const std::vector<core::Checkpoint>& checkpoints(const Engine& engine) {
  return engine.impl().compiled->plan->profile_plans[0].guard.checkpoints;
}

void expect_one_scan_of_the_output(const Engine& engine) {
  ASSERT_EQ(checkpoints(engine).size(), 1);
  ASSERT_EQ(checkpoints(engine)[0].scans.size(), 1);
  EXPECT_FALSE(checkpoints(engine)[0].scans[0].reader);
}

Tensor with_outlier(float value, const Ints& shape = {4, kWidth}) {
  Tensor x = normal(shape, 1);
  x.as<float>()[kWidth + 3] = value;
  return x;
}

void run(const Engine& engine, const Tensor& x) { engine.run({{"x", x.view()}}); }

TEST(OverflowGuard, ScansNothingInFp32) {
  Net net;
  EXPECT_TRUE(checkpoints(net.built(net.linear(net.rows()), Precision::fp32)).empty());
}

TEST(OverflowGuard, ScansResidualBlocksInOneLaunch) {
  Net net;
  Value x = net.apply("Relu", {net.conv(net.image(), 3)});
  x = net.apply("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}});
  for (const bool projects : {true, false}) {
    const Value branch = net.conv(net.apply("Relu", {net.conv(x, 3)}), 1);
    x = net.apply("Relu", {net.apply("Add", {branch, projects ? net.conv(x, 1) : x})});
  }
  const Engine engine = net.built(net.linear(net.apply("Flatten", {net.apply("GlobalAveragePool", {x})})));
  core::ProfilePlan plan = engine.impl().compiled->plan->profile_plans[0];
  std::vector<core::Scan> scans;
  for (const core::Checkpoint& each : plan.guard.checkpoints)
    scans.insert(scans.end(), each.scans.begin(), each.scans.end());
  EXPECT_LE(scans.size(), 2);  // The output's, and one for the projection.
  core::keep_small_tensors(plan.program, scans, plan.tuning);
  EXPECT_EQ(core::place_checkpoints(plan.program, scans).size(), 1);
  for (const float outlier : {1e5F, -1e5F}) {
    expect_error([&] { run(engine, with_outlier(outlier, {1, kWidth, 8, 8})); }, {"input \"x\" reaches 100000"});
  }
}

TEST(OverflowGuard, ScansOneRowThroughManyLayersInOneLaunch) {
  Net net;
  Value x = net.input("x", DType::f32, {1, 512});
  for (int layer = 0; layer < 10; ++layer)
    x = net.apply("Relu", {net.apply("MatMul", {x, net.constant(normal({512, 512}, 0.02 + 0.001 * layer).view())})});
  core::ProfilePlan plan = net.built(x).impl().compiled->plan->profile_plans[0];
  const std::vector<core::Layer>& layers = plan.program.blocks[0].layers;
  std::vector<core::Scan> scans;
  for (size_t i = 1; i < layers.size(); ++i)
    scans.push_back({layers[i].inputs[0], layers[i].problem.inputs[0], core::kNotANumber, 0, i});
  core::keep_small_tensors(plan.program, scans, plan.tuning);
  EXPECT_GE(scans.size(), 9);
  EXPECT_EQ(core::place_checkpoints(plan.program, scans).size(), 1);
}

TEST(OverflowGuard, ScansOnlyTheOutputWhereNormsBoundAttention) {
  Net net;
  Value x = net.linear(net.rows());
  for (int block = 0; block < 2; ++block) {
    x = net.norm(x);
    const Value scores =
        net.apply("MatMul", {net.linear(x), net.apply("Transpose", {net.linear(net.apply("Neg", {x}))})});
    x = net.apply("Add", {x, net.linear(net.apply("MatMul", {net.apply("Softmax", {scores}), net.linear(x)}))});
  }
  expect_one_scan_of_the_output(net.built(net.apply("Tanh", {net.norm(x)})));
}

TEST(OverflowGuard, ScansTheSlicesOfOneResultOnce) {
  Net net;
  const std::vector<Value> parts =
      net.op("Split", {net.linear(net.rows())}, {{"axis", int64_t{1}}, {"num_outputs", int64_t{2}}}, 2);
  net.output("other", net.apply("ArgMin", {parts[1]}, {{"axis", int64_t{1}}}));
  const Engine engine = net.built(net.apply("ArgMax", {parts[0]}, {{"axis", int64_t{1}}}));
  ASSERT_EQ(checkpoints(engine).size(), 1);
  EXPECT_EQ(checkpoints(engine)[0].scans.size(), 1);
  EXPECT_THROW(run(engine, with_outlier(70000)), Overflow);
}

TEST(OverflowGuard, ScansNothingThatBoundsProveSafe) {
  Net net;
  EXPECT_TRUE(checkpoints(net.built(net.linear(net.apply("Tanh", {net.rows()})))).empty());
}

TEST(OverflowGuard, ThrowsItsOwnErrorBehindOpsThatHideAnOverflow) {
  for (const char* hider : {"Identity", "ArgMax", "Sigmoid", "Sign", "Reciprocal", "Softmax", "IsNaN"}) {
    SCOPED_TRACE(hider);
    Net net;
    const Value small = net.apply("Mul", {net.linear(net.rows()), net.scalar(DType::f32, 1e-3)});
    const Engine engine =
        net.built(net.apply(hider, {net.apply("Add", {net.linear(small), net.scalar(DType::f32, 3)})}));
    EXPECT_THROW(run(engine, with_outlier(70000)), Overflow);
    run(engine, with_outlier(1));
    run(engine, with_outlier(NAN));
  }
}

TEST(OverflowGuard, AcceptsAnOverflowThatSaturatesAnyway) {
  Net net;
  const Engine engine = net.built(net.apply("Sigmoid", {net.linear(net.rows())}));
  run(engine, with_outlier(1e9));
}

TEST(OverflowGuard, DoesNotScanForAModelsOwnInfinities) {
  Net net;
  const Tensor mask(DType::f32, {kWidth});
  mask.as<float>()[0] = -INFINITY;
  const Engine engine = net.built(net.apply("Add", {net.linear(net.rows()), net.constant(mask.view())}));
  for (const core::Checkpoint& checkpoint : checkpoints(engine)) {
    for (const core::Scan& scan : checkpoint.scans) EXPECT_TRUE(scan.reader);
  }
  run(engine, with_outlier(1));
  EXPECT_THROW(run(engine, with_outlier(70000)), Overflow);
}

}  // namespace
}  // namespace camshaft
