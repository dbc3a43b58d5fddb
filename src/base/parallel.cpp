#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/cgroup.h"

namespace camshaft::core {
int usable_threads() {
  cpu_set_t mask;
  long threads = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  static const long quota = quota_threads("/");
  if (quota > 0) threads = std::min(threads, quota);
  return static_cast<int>(std::max(threads, 1L));
}

void parallel_jobs(size_t count, const std::function<void(size_t)>& work, const std::function<void(size_t)>& tick,
                   size_t most_threads) {
  if (count == 0) return;
  if (count == 1 && !tick) return work(0);
  std::mutex mutex;
  std::condition_variable progressed;
  size_t started = 0;
  size_t done = 0;
  std::exception_ptr error;
  const auto guarded = [&](std::unique_lock<std::mutex>& lock, const std::function<void(size_t)>& call, size_t i) {
    std::exception_ptr thrown;
    lock.unlock();
    try {
      call(i);
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    if (!error) error = thrown;
  };
  const auto serve = [&] {
    std::unique_lock lock(mutex);
    while (started < count && !error) {
      guarded(lock, work, started++);
      ++done;
      progressed.notify_one();
    }
  };
  {
    std::vector<std::jthread> threads(std::min({count, most_threads, static_cast<size_t>(usable_threads())}));
    try {
      for (std::jthread& thread : threads) thread = std::jthread(serve);
    } catch (const std::system_error&) {
      serve();  // The system has no room for another thread.
    }
    std::unique_lock lock(mutex);
    while (tick && done < count && !error) {
      progressed.wait_for(lock, std::chrono::milliseconds(100));
      guarded(lock, tick, done);
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace camshaft::core
