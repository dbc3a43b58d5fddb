// Runs that trip the overflow guard on a stream, with the CPU standing in for a device that the host is far ahead of.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "api/state.h"
#include "camshaft/graph.h"
#include "camshaft/overflow.h"
#include "runtime/host_backend.h"
#include "support/errors.h"

namespace camshaft::core {
namespace {

using test::expect_error;

constexpr int64_t kWidth = 16;
/// With this many bytes of ballast in its inputs, a session can save only two runs.
constexpr int64_t kHeavy = 3 << 20;

struct Counts {
  int waits = 0;
  int finds = 0;
};

/// It does its work at once, but the host sees what the scans found only after it has waited.
class LaggingQueue final : public StreamQueue {
 public:
  explicit LaggingQueue(Counts& counts) : counts_(counts) {}

  void* stream() const override { return nullptr; }
  void copy(void* to, const void* from, size_t bytes, Direction way) override { host_.copy(to, from, bytes, way); }
  void densify(void* target, const TensorView& source) override { host_.densify(target, source); }
  Fault* fault() override { return host_.fault(); }
  void start_timer() override {}
  double stop_timer() override { return 0; }
  double measure(const Call& /*call*/) override { return 0; }
  ScanLog* scan_log() override { return &log_; }

  void synchronize() override {
    ++counts_.waits;
    log_.saved = saved_;
    log_.missed = missed_;
  }

  void scan(const ScanOrder& order) override {
    const bool finds =
        std::ranges::any_of(order.ranges, [](const ScanRange& each) { return find_suspects(each) != 0; });
    if (finds && !has_run_found_) record(order);
    has_run_found_ = (has_run_found_ || finds) && !order.ends_run;
  }

 private:
  void record(const ScanOrder& order) {
    ++counts_.finds;
    if (saved_ - log_.taken >= order.ring.capacity) {
      ++missed_;
      return;
    }
    char* next = static_cast<char*>(order.ring.data) + saved_ % order.ring.capacity * order.ring.record_bytes;
    log_.records[saved_++ % ScanLog::kMostRecords] = next;
    const auto append = [&](const void* data, int64_t bytes) {
      std::memcpy(next, data, bytes);
      next += round_up(bytes, ScanOrder::kAlignment);
    };
    append(order.notes.data(), static_cast<int64_t>(order.notes.size_bytes()));
    for (const ScanOrder::Saved& input : order.saved) append(input.data, input.bytes);
  }

  Counts& counts_;
  HostQueue host_;
  ScanLog log_;
  uint32_t saved_ = 0;
  uint32_t missed_ = 0;
  bool has_run_found_ = false;
};

class LaggingBackend final : public Backend {
 public:
  LaggingBackend(std::shared_ptr<const Backend> cpu, Counts& counts) : cpu_(std::move(cpu)), counts_(counts) {}

  const DeviceInfo& device() const override { return cpu_->device(); }
  std::string fingerprint() const override { return {}; }
  bool is_host() const override { return false; }
  bool keeps_whole(const Op& /*op*/, std::span<const Type> /*inputs*/) const override { return false; }
  std::vector<Tactic> tactics(const Problem& /*problem*/, Symbols /*symbols*/) const override { return {}; }
  std::unique_ptr<Kernel> kernel(const KernelRequest& /*request*/) const override { return nullptr; }
  std::shared_ptr<void> allocate(size_t bytes) const override { return cpu_->allocate(bytes); }
  std::unique_ptr<Queue> queue() const override { return std::make_unique<LaggingQueue>(counts_); }

 private:
  std::shared_ptr<const Backend> cpu_;
  Counts& counts_;
};

Tensor filled(const Ints& shape, float value) {
  Tensor tensor(DType::f32, shape);
  std::ranges::fill(tensor.as<float>(), value);
  return tensor;
}

class SuspectRunsOnAStream : public testing::Test {
 protected:
  /// Three products, the second of which multiplies by 32. With `is_masked`, rows that start with 0 become -infinity.
  void start(bool is_masked = false) {
    camshaft::Graph graph;
    const auto times = [&](camshaft::Value x, float weight, const std::string& name) {
      return graph.op("MatMul", {x, graph.constant(filled({kWidth, kWidth}, weight).view())}, {}, 1, name)[0];
    };
    const camshaft::Value x = graph.input("x", DType::f32, {"rows", kWidth});
    graph.input("ballast", DType::u8, {"bytes"});
    camshaft::Value h = times(x, 1.F / kWidth, "mean");
    if (is_masked) {
      const camshaft::Value is_zero = graph.op("Equal", {x, graph.scalar(DType::f32, 0)})[0];
      h = graph.op("Where", {is_zero, graph.scalar(DType::f32, -INFINITY), h})[0];
    }
    graph.output("y", times(times(h, 2, "grow"), 1e-3, "shrink"));
    BuildOptions options;
    options.precision = Precision::fp16;
    options.device = "cpu";
    options.tune = false;
    auto plan = std::make_shared<Plan>(*build(graph, options).impl().compiled->plan);
    plan->backend = std::make_shared<LaggingBackend>(plan->backend, counts);
    session.emplace(plan);
  }

  /// The first element is `first`, and the last row is `last`.
  void enqueue(float first, float last = 1, int64_t bytes = 4) {
    const int64_t rows = 2 + bytes % 5;
    const Tensor ballast(DType::u8, {bytes});
    const Tensor x = filled({rows, kWidth}, 1);
    x.as<float>()[0] = first;
    std::ranges::fill(x.as<float>().last(kWidth), last);
    session->run({{x.view(), ballast.view()}, {OutputBuffer{}}}, nullptr);
  }

  void expect_check_to_say(const std::string& words) {
    expect_error([&] { session->check(); }, {words});
    session->check();
  }

  Counts counts;
  std::optional<Session> session;
};

TEST_F(SuspectRunsOnAStream, AHarmlessOneHidesNoSpoiledOne) {
  start();
  for (const int64_t bytes : {4, 4, 500}) enqueue(NAN, 1, bytes);
  enqueue(1, 5000, 7);
  enqueue(1, 1, 9000);
  EXPECT_EQ(counts.waits, 0);
  expect_check_to_say("layer \"grow\"");
}

TEST_F(SuspectRunsOnAStream, AreNoErrorWhenEveryRunIsOne) {
  start();
  for (int run = 0; run < 7; ++run) enqueue(NAN, 1, kHeavy);
  session->check();
  EXPECT_EQ(counts.finds, 7);
}

TEST_F(SuspectRunsOnAStream, AreAnErrorWhenTheyCannotAllBeSaved) {
  start();
  enqueue(1, 1, kHeavy);
  session->check();
  counts = {};
  for (const float last : {1.F, 1.F, 5000.F}) enqueue(NAN, last, kHeavy);
  EXPECT_EQ(counts.waits, 0);
  expect_check_to_say("3 runs");
  // The session now keeps within what it can save.
  for (int run = 0; run < 5; ++run) enqueue(NAN, 1, kHeavy);
  session->check();
}

TEST_F(SuspectRunsOnAStream, StopOnceAModelsOwnInfinitiesAreKnown) {
  start(true);
  for (int run = 0; run < 7; ++run) enqueue(0, 1, kHeavy);
  session->check();
  EXPECT_EQ(counts.finds, 2);
  counts = {};
  for (int run = 0; run < 7; ++run) enqueue(0, 1, kHeavy);
  EXPECT_EQ(counts.waits, 0);
  EXPECT_EQ(counts.finds, 0);
  enqueue(0, -5000);
  expect_check_to_say("layer \"grow\"");
}

}  // namespace
}  // namespace camshaft::core
