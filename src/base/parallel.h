#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace camshaft::core {

/// The threads that this process may run at once, by its affinity mask and cgroup quota.
int usable_threads();

/// Calls `work(i)` for each i below `count` on short-lived threads, and rethrows the first exception.
/// It serves builds; kernels use their back end's pool. `tick(done)` is called on the calling thread and may throw.
void parallel_jobs(size_t count, const std::function<void(size_t)>& work, const std::function<void(size_t)>& tick = {},
                   size_t most_threads = SIZE_MAX);

}  // namespace camshaft::core
