#pragma once

#include <array>
#include <chrono>

#include "trtexec.h"

namespace trtexec {

/// What a benchmark needs of the CUDA driver: memory, a stream and a clock. On the CPU all three are the host's.
class Device {
 public:
  /// Makes the primary context of `gpu` current.
  explicit Device(std::optional<int> gpu);

  /// Memory that lasts until the process ends. On the CPU, an engine's buffer is the host's.
  void* allocate_host(size_t bytes) const;
  void* mirror(void* host, size_t bytes) const;
  void copy(void* target, const void* source, size_t bytes) const;
  cudaStream_t stream() const { return stream_; }

  static constexpr size_t kMarks = 8;
  /// Notes the time at which the stream reaches this point.
  void mark(size_t index);
  /// Waits for the second mark.
  double milliseconds(size_t from, size_t to) const;

 private:
  template <class... Args>
  void call(const char* function, Args... args) const;

  void* driver_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::array<void*, kMarks> events_{};
  std::array<std::chrono::steady_clock::time_point, kMarks> times_{};
  mutable std::map<const char*, void*> functions_;
  mutable std::vector<std::unique_ptr<char[]>> host_memory_;
};

}  // namespace trtexec
