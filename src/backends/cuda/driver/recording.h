#pragma once

#include "backends/cuda/driver/queue.h"

namespace camshaft::core::cuda {

/// A CUDA graph that runs `calls` in a line. It must not be used once `queue` is gone.
std::unique_ptr<Recording> record_graph(GpuQueue& queue, std::span<const Call> calls);

}  // namespace camshaft::core::cuda
