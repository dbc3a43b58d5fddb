// A stream and pinned memory for callers that move their own data, and have no CUDA runtime.
#pragma once

#include <optional>

#include "backends/cuda/driver/host_copier.h"

namespace camshaft::core::cuda {

/// One thread uses it at a time.
class Stream {
 public:
  /// A new one, which does not wait for the default stream.
  explicit Stream(const Device& device);
  /// The caller's own.
  Stream(const Device& device, void* handle) : device_(device), stream_(std::shared_ptr<void>(), handle) {}

  void* handle() const { return stream_.get(); }
  /// Between any two kinds of memory. Pinned memory is read and written when the stream gets there.
  void copy(void* target, const void* source, size_t bytes);
  void synchronize() const;

 private:
  const Device& device_;
  std::shared_ptr<void> stream_;
  /// None for a stream of the caller's, which may be capturing.
  std::optional<HostCopier> copier_;
};

std::shared_ptr<void> allocate_pinned(const Device& device, size_t bytes);

}  // namespace camshaft::core::cuda
