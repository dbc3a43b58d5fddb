#include "camshaft/interrupt.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

struct Stop {};

TEST(Interrupt, DropsAJobsRemainingTasksAndLeavesThePoolUsable) {
  constexpr int64_t kTasks = 1'000'000;
  for (const int threads : {1, 4}) {
    std::atomic<int64_t> done = 0;
    const auto slow = [&](int64_t /*task*/, int /*slot*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ++done;
    };
    {
      const InterruptScope scope([] { throw Stop(); });
      EXPECT_THROW(parallel_for(threads, kTasks, slow), Stop);
    }
    EXPECT_LT(done.exchange(0), kTasks);
    parallel_for(threads, 20, slow);
    EXPECT_EQ(done, 20);
  }
}

TEST(Interrupt, OnlyTheInnermostScopeOfThisThreadIsAsked) {
  int asked = 0;
  const InterruptScope scope([&] { ++asked; });
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  std::thread(InterruptScope::poll).join();
  {
    const InterruptScope none({});
    InterruptScope::poll();
  }
  EXPECT_EQ(asked, 0);
  InterruptScope::poll();
  EXPECT_EQ(asked, 1);
}

}  // namespace
}  // namespace camshaft::core::cpu
