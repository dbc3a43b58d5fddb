// A stream and pinned memory for callers that move their own data, and have no CUDA runtime.
#pragma once

#include "backends/cuda/driver/device.h"

namespace camshaft::core::cuda {

class Stream {
 public:
  /// A new one, which does not wait for the default stream.
  explicit Stream(const Device& device);
  /// The caller's own.
  Stream(const Device& device, void* handle) : device_(device), stream_(std::shared_ptr<void>(), handle) {}

  void* handle() const { return stream_.get(); }
  /// Between any two kinds of memory. Pinned memory is read and written when the stream gets there.
  void copy(void* target, const void* source, size_t bytes) const;
  void synchronize() const;

 private:
  const Device& device_;
  std::shared_ptr<void> stream_;
};

std::shared_ptr<void> allocate_pinned(const Device& device, size_t bytes);

}  // namespace camshaft::core::cuda
