// Copies between the GPU and ordinary host memory. The driver would pass it through a pinned buffer on one thread, at a
// fraction of the bus's speed. Here several threads fill or empty one pinned buffer while the bus moves another.
#pragma once

#include <array>

#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"

namespace camshaft::core::cuda {

/// One thread uses it at a time, with the device's context current, and on a stream that is not being captured.
class HostCopier {
 public:
  /// Smaller copies are left to the driver.
  static constexpr size_t kFewestBytes = 256 << 10;

  explicit HostCopier(const Device& device) : device_(device) {}

  /// `source` may be reused on return.
  void upload(void* target, const void* source, size_t bytes, Handle stream);
  /// `target` is complete on return.
  void download(void* target, const void* source, size_t bytes, Handle stream);

 private:
  struct Buffer {
    /// The event marks the end of the last transfer that used the memory.
    std::shared_ptr<void> memory, event;
    size_t bytes = 0;
  };

  /// Buffer `index` of the ring, with room for `bytes`, once the bus has finished with it.
  const Buffer& idle_buffer(size_t index, size_t bytes);

  const Device& device_;
  std::array<Buffer, 4> ring_;
  size_t next_upload_ = 0;
};

}  // namespace camshaft::core::cuda
