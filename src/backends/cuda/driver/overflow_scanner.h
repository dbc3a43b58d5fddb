#pragma once

#include <array>
#include <map>

#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"
#include "runtime/stream_queue.h"

namespace camshaft::core::cuda {

/// One queue's use of driver/overflow_scan.ptx. The device's context must be current.
class OverflowScanner {
 public:
  explicit OverflowScanner(const Device& device);

  /// The launch that carries out `order`. It is valid until the next call.
  KernelNode node(const ScanOrder& order);
  ScanLog& log() { return *log_; }

 private:
  static constexpr size_t kMostArgumentBytes = 4096;

  const Device& device_;
  /// In pinned host memory.
  std::shared_ptr<ScanLog> log_;
  /// By the size of the parameter, which is kept small since every launch copies it.
  std::map<size_t, Function> functions_;
  alignas(int64_t) std::array<std::byte, kMostArgumentBytes> arguments_ = {};
  const void* argument_pointer_ = arguments_.data();
};

}  // namespace camshaft::core::cuda
