// Kernels whose blocks reach into each other, while other queues compete for the same multiprocessors.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <random>

#include "compiler/compile_plan.h"
#include "compiler/plan/kernel_maker.h"
#include "layers.h"
#include "ops/make.h"
#include "runtime/session.h"

namespace camshaft::core::test {
namespace {

/// One tactic of a product, at one row count.
struct Job {
  std::string name;
  std::shared_ptr<Kernel> kernel;
  Ints symbols;
  std::vector<void*> inputs;
  /// Its bytes when it runs alone.
  Tensor expected;
};

class WgmmaContention : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu() || !gpu()->device().architecture.starts_with("sm_90")) GTEST_SKIP() << "it needs a Hopper GPU";
  }

  /// Adds each tactic with `feature` in its name that is offered for the first of `rows`, at all of them.
  void add(const std::string& feature, const Ints& rows, int64_t depth, int64_t columns, DType result = DType::f16) {
    const Ints tuned = {rows[0]};
    Layers n;
    n.b.output("y", ops::cast(n.b, n.linear(n.input({n.b.symbol("rows", 1), depth}), columns), result));
    const Program program = lower_for({n.b.finish()}, *gpu());
    const Layer& layer = program.blocks[0].layers.at(0);
    const std::unique_ptr<Queue> queue = gpu()->queue();
    const QueueScope scope(*queue);
    std::vector<void*> inputs;
    for (const size_t id : layer.inputs) {
      const Buffer& buffer = program.buffers[id];
      const Tensor contents = buffer.kind == Buffer::Kind::constant
                                  ? buffer.constant
                                  : random_tensor(buffer.dtype, {std::ranges::max(rows), depth}, id);
      inputs.push_back(memory_.emplace_back(place_constant(*gpu(), *queue, contents)).get());
    }

    std::vector<Tactic> tactics = gpu()->tactics(layer.problem, tuned);
    std::erase_if(tactics, [&](const Tactic& tactic) {
      return tactic.implementation != "wgmma" || tactic.variant.find(feature) == std::string::npos;
    });
    ASSERT_FALSE(tactics.empty()) << feature << " is not offered";
    std::vector<KernelMaker::Order> orders;
    orders.reserve(tactics.size());
    for (const Tactic& tactic : tactics) orders.push_back({&layer.problem, &tactic});
    KernelMaker maker(*gpu(), std::nullopt);
    maker.compile(orders, Monitor({}));
    for (const Tactic& tactic : tactics) {
      const std::shared_ptr<Kernel> kernel = maker.make(layer, tactic, program, tuned);
      for (const int64_t count : rows) {
        Job job{tactic.name(), kernel, {count}, inputs, Tensor(result, {count, columns})};
        const std::shared_ptr<void> output = gpu()->allocate(job.expected.bytes());
        void* const address = output.get();
        kernel->launch({inputs, {&address, 1}, job.symbols, nullptr, queue.get()});
        queue->copy(job.expected.data(), address, job.expected.bytes(), Queue::Direction::to_host);
        queue->synchronize();
        jobs_.push_back(std::move(job));
      }
    }
  }

  /// Three queues replay all the jobs, each in its own order.
  void contend(int replays) const {
    ASSERT_FALSE(jobs_.empty());
    std::vector<std::future<void>> threads;
    for (const unsigned seed : {1U, 2U, 3U})
      threads.push_back(std::async(std::launch::async, [=, this] { replay(seed, replays); }));
    for (std::future<void>& thread : threads) thread.get();
  }

 private:
  void replay(unsigned seed, int replays) const {
    std::vector<Job> jobs;
    while (jobs.size() < 64) jobs.insert(jobs.end(), jobs_.begin(), jobs_.end());
    std::ranges::shuffle(jobs, std::mt19937(seed));
    const std::unique_ptr<Queue> queue = gpu()->queue();
    const QueueScope scope(*queue);
    std::vector<std::shared_ptr<void>> memory;
    std::vector<void*> outputs(jobs.size());
    std::vector<Call> calls;
    for (size_t i = 0; i < jobs.size(); ++i) {
      outputs[i] = memory.emplace_back(gpu()->allocate(jobs[i].expected.bytes())).get();
      calls.push_back(
          {jobs[i].kernel.get(), {jobs[i].inputs, {&outputs[i], 1}, jobs[i].symbols, nullptr, queue.get()}});
    }
    const std::unique_ptr<Recording> recording = queue->record(calls);
    for (int replay = 0; replay < replays; ++replay) {
      const size_t updated = replay % calls.size();
      recording->update(updated, calls[updated]);
      recording->replay();
    }
    for (size_t i = 0; i < jobs.size(); ++i) {
      const Tensor& expected = jobs[i].expected;
      const Tensor actual(expected.dtype(), expected.shape());
      queue->copy(actual.data(), outputs[i], actual.bytes(), Queue::Direction::to_host);
      queue->synchronize();
      EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.bytes()), 0)
          << jobs[i].name << " at " << jobs[i].symbols[0] << " rows";
    }
  }

  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Job> jobs_;
};

// Splits crowd the links between multiprocessors, which holds up the signals of blocks that share weights.
TEST_F(WgmmaContention, SharedWeightsAmidSplits) {
  add("multicast", {197, 1}, 768, 2304);
  add("split", {197}, 3072, 768);
  contend(4000);
}

// An FP32 result is stored directly, and at 130 rows the last block of a pair has almost nothing to store.
TEST_F(WgmmaContention, BlocksThatLeaveAtOnce) {
  add("direct_multicast", {1160, 130, 131, 132}, 256, 3072, DType::f32);
  add("split8", {197}, 3072, 768);
  contend(4000);
}

TEST_F(WgmmaContention, EveryTacticOfASmallProduct) {
  add("", {49, 1, 130}, 4608, 512);
  contend(1000);
}

}  // namespace
}  // namespace camshaft::core::test
