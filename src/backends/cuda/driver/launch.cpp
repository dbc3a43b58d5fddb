#include "backends/cuda/driver/launch.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/driver/queue.h"
#include "base/error.h"

namespace camshaft::core::cuda {

void enqueue(const Launch& launch, const Function& function, const Geometry& geometry, const void* parameter) {
  if (geometry.blocks <= 0) return;
  if (geometry.blocks > INT32_MAX)
    fail("a layer needs a grid of {} blocks, which is more than a GPU launches; use smaller shapes", geometry.blocks);
  const auto narrow = [](int64_t value) { return static_cast<unsigned>(value); };
  const LaunchSizes sizes{
      {narrow(geometry.blocks), 1, 1}, {narrow(geometry.threads), 1, 1}, narrow(geometry.shared_bytes)};
  static_cast<GpuQueue*>(launch.queue)->launch({function.handle, sizes, &parameter, {}}, geometry.is_cooperative);
}

ByteRange next_weights(const Launch& launch) {
  const LaunchSink* sink = static_cast<const GpuQueue*>(launch.queue)->sink();
  return sink != nullptr ? sink->next_weights() : ByteRange{};
}

// With 2^shift the first power of two that is at least the divisor, n / divisor is (n + high_half(n * magic)) >> shift.
Divisor::Divisor(int64_t divisor) : value(std::max<int64_t>(divisor, 1)) {
  const auto unsigned_value = static_cast<uint64_t>(value);
  shift = std::bit_width(unsigned_value - 1);
  const __uint128_t excess = (uint64_t{1} << shift) - unsigned_value;
  const auto fraction = static_cast<uint64_t>((excess << 64) / unsigned_value);
  magic64 = fraction + 1;
  magic32 = static_cast<uint32_t>(fraction >> 32) + 1;
}

}  // namespace camshaft::core::cuda
