// The process's one set of worker threads, which all contexts share.
#pragma once

#include <cstdint>

namespace camshaft::core {

constexpr int kMaxThreads = 256;

/// Starts workers until `threads` threads, the caller among them, can work at once.
void reserve_threads(int threads);

/// Between these two the calling thread counts as busy, so that other callers leave it a processor, and idle workers
/// stay awake for its next layer. They nest.
void enter_pool() noexcept;
void leave_pool() noexcept;

using TaskFunction = void (*)(const void* context, int64_t task, int slot);
void run_tasks(int threads, int64_t count, TaskFunction function, const void* context);

/// Calls `work(task, slot)` for each task below `count`, on this thread and on whichever workers are free.
/// `slot` is below `threads`, and no two calls that overlap in time share one. Each slot starts on its own even share
/// of the tasks, in order, so that consecutive layers find their data in the same core's cache.
/// It allocates nothing, except to restart the workers after a fork. `work` must not throw.
/// Between its tasks the caller heeds its `InterruptScope`. If that throws, the tasks not yet begun are dropped.
template <class Work>
void parallel_for(int threads, int64_t count, const Work& work) {
  run_tasks(
      threads, count,
      [](const void* context, int64_t task, int slot) { (*static_cast<const Work*>(context))(task, slot); }, &work);
}

}  // namespace camshaft::core
