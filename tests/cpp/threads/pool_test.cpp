#include "base/pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>
#include <vector>

#include "backends/cpu/cpu.h"
#include "base/cgroup.h"

namespace camshaft::core::cpu {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 4;

/// Whether every task ran once, and no slot was out of range or used twice at once.
bool runs_each_task_once(int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  std::array<std::atomic<int>, kThreads> users = {};
  std::atomic<bool> clashed = false;
  parallel_for(kThreads, count, [&](int64_t task, int slot) {
    if (++users.at(slot) != 1) clashed = true;
    ++runs[task];
    --users.at(slot);
  });
  return !clashed && std::all_of(runs.begin(), runs.end(), [](const std::atomic<int>& n) { return n == 1; });
}

/// Whether two tasks, each of which waits for the other, both end.
bool gets_help() {
  std::atomic<int> arrived = 0, met = 0;
  parallel_for(2, 2, [&](int64_t /*task*/, int /*slot*/) {
    ++arrived;
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (arrived < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    met += arrived == 2 ? 1 : 0;
  });
  return met == 2;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (int64_t count = 0; count < 2000; count += 1 + count / 64) EXPECT_TRUE(runs_each_task_once(count)) << count;
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  std::atomic<int> failures = 0;
  std::array<std::thread, 3> callers;
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i = 0; i < 500; ++i) failures += runs_each_task_once(1 + i % 37) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, LendsNoWorkerWhenCallersFillTheProcessors) {
  std::atomic<int> entered = 0;
  std::atomic<bool> done = false;
  std::vector<std::thread> others(std::max<size_t>(std::thread::hardware_concurrency(), 16));
  for (std::thread& other : others) {
    other = std::thread([&] {
      enter_pool();
      ++entered;
      done.wait(false);
      leave_pool();
    });
  }
  while (entered < std::ssize(others)) std::this_thread::yield();
  std::atomic<int> helped = 0;
  parallel_for(kThreads, 20, [&, caller = std::this_thread::get_id()](int64_t /*task*/, int /*slot*/) {
    std::this_thread::sleep_for(1ms);
    helped += std::this_thread::get_id() != caller ? 1 : 0;
  });
  done = true;
  done.notify_all();
  for (std::thread& other : others) other.join();
  EXPECT_EQ(helped, 0);
}

TEST(ThreadPool, SleepsWhenIdleAndWakes) {
  ASSERT_TRUE(gets_help());
  std::this_thread::sleep_for(50ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);
  EXPECT_TRUE(gets_help());
}

TEST(ThreadPool, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(make_backend()->device().processors, 1);
    EXPECT_EQ(make_backend(3)->device().processors, 3);
  }).join();
}

long quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "camshaft_quota_" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const long threads = quota_threads(root.string());
  std::filesystem::remove_all(root);
  return threads;
}

TEST(ThreadPool, FollowsTheTightestCgroupQuota) {
  const std::string own = "proc/self/cgroup", top = "sys/fs/cgroup/";
  EXPECT_EQ(quota_with({}), 0);
  EXPECT_EQ(quota_with({{own, "0::/\n"}, {top + "cpu.max", "max 100000\n"}}), 0);
  EXPECT_EQ(quota_with({{own, "0::/\n"}, {top + "cpu.max", "250000 100000\n"}}), 2);
  EXPECT_EQ(quota_with({{top + "cpu.max", "20000 100000\n"}}), 1);
  EXPECT_EQ(quota_with({{own, "0::/a/b/c\n"},
                        {top + "a/cpu.max", "300000 100000\n"},
                        {top + "a/b/cpu.max", "800000 100000\n"},
                        {top + "a/b/c/cpu.max", "max 100000\n"},
                        {top + "other/cpu.max", "100000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{own, "5:cpuset:/x\n4:cpu,cpuacct:/job\n"},
                        {top + "cpu/cpu.cfs_quota_us", "-1\n"},
                        {top + "cpu/cpu.cfs_period_us", "100000\n"},
                        {top + "cpu/job/cpu.cfs_quota_us", "200000\n"},
                        {top + "cpu/job/cpu.cfs_period_us", "50000\n"}}),
            4);
}

TEST(ThreadPool, SurvivesFork) {
  ASSERT_TRUE(gets_help());
  const pid_t child = fork();
  if (child == 0) _exit(gets_help() && runs_each_task_once(100) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace camshaft::core::cpu
