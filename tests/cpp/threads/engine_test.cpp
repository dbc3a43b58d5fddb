// Engines, contexts and caches shared between threads, on the default device. The tsan preset runs this folder.
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <thread>

#include "camshaft/camshaft.h"
#include "support/harness.h"

namespace camshaft {
namespace {

Tensor ramp(std::vector<int64_t> shape) {
  Tensor tensor(DType::f32, std::move(shape));
  std::vector<double> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 7 % 23) / 23 - 0.5;
  core::store(tensor, values);
  return tensor;
}

Engine build_network(const BuildOptions& options = {{.tune = false}}) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {"rows", 64});
  const Value product = graph.op("MatMul", {x, graph.constant(ramp({64, 96}).view())})[0];
  graph.output("y", graph.op("Softmax", {graph.op("Tanh", {product})[0]})[0]);
  return build(graph, options);
}

template <class Runner>
std::vector<double> answer(Runner& runner, int64_t rows) {
  return core::to_doubles(runner.run({{"x", ramp({rows, 64}).view()}}).at(0).second);
}

void in_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int thread = 0; thread < count; ++thread) threads.emplace_back(work, thread);
}

TEST(Threads, GetTheSingleThreadedAnswersOverChangingShapes) {
  const Engine engine = build_network();
  const std::vector<int64_t> rows = {0, 1, 2, 5, 17, 200};
  std::vector<std::vector<double>> expected;
  expected.reserve(rows.size());
  for (const int64_t count : rows) expected.push_back(answer(engine, count));
  in_threads(16, [&](int thread) {
    Context own = engine.context();
    for (size_t run = thread; run < thread + 2 * rows.size(); ++run) {
      const size_t i = run % rows.size();
      EXPECT_EQ(thread % 2 ? answer(own, rows[i]) : answer(engine, rows[i]), expected[i]);
    }
  });
}

TEST(Threads, ShareATimingCacheWhileTheyBuildSaveAndLoad) {
  const BuildOptions options{{.timing_cache = std::make_shared<TimingCache>()}};
  const Engine first = build_network();
  const std::vector<double> expected = answer(first, 3);
  in_threads(3, [&](int /*thread*/) {
    const Engine engine = build_network(options);
    EXPECT_NEAR(answer(engine, 3).back(), expected.back(), 1e-6);
    const std::string plan = first.serialize();
    const Engine loaded = load(std::as_bytes(std::span(plan)));
    EXPECT_EQ(answer(loaded, 3), expected);
  });
}

TEST(Threads, AreRefusedAContextThatIsInUse) {
  Context context = build_network().context();
  const std::vector<double> expected = answer(context, 200);
  std::atomic<int> refusals = 0;
  in_threads(2, [&](int /*thread*/) {
    while (refusals < 3) {
      try {
        EXPECT_EQ(answer(context, 200), expected);
      } catch (const Error& error) {
        EXPECT_NE(std::string(error.what()).find("another thread"), std::string::npos) << error.what();
        ++refusals;
      }
    }
  });
}

}  // namespace
}  // namespace camshaft
