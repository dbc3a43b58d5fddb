// What a kernel calls from `Kernel::launch`. None of it allocates.
#pragma once

#include "backends/cuda/driver/device.h"
#include "runtime/backend.h"

namespace camshaft::core::cuda {

struct Geometry {
  int64_t blocks = 0;  ///< With none, nothing is launched.
  int threads = 0;
  int shared_bytes = 0;
  /// The GPU starts all the blocks together, whatever else it is running, so they may wait for each other.
  bool is_cooperative = false;
};

/// Sends a function to the queue's stream, or into the recording being made or updated. Its one parameter is copied
/// before this returns. For given symbols, a kernel must always enqueue the same functions, whatever the addresses.
///
/// From sm_90 on, it may start while the kernel before it is still running. So every block must execute
/// `wait_for_producers()`, and until then may read only constants and write nothing global.
void enqueue(const Launch& launch, const Function& function, const Geometry& geometry, const void* parameter);

/// Device memory, laid out as `ByteRange` in primitives/common.cuh. It may be empty.
struct ByteRange {
  const void* data = nullptr;
  uint64_t bytes = 0;
};

/// A kernel that may want its weights fetched into L2 by the one before it.
class WeightedKernel : public Kernel {
 public:
  /// Constants only, starting at a 16-byte boundary. Nothing if it does not prefetch for the next kernel either.
  virtual std::optional<ByteRange> weights(const Launch& launch) const = 0;
};

/// For `prefetch_to_l2`: the weights of the next `WeightedKernel` in the recording. Empty outside a recording.
ByteRange next_weights(const Launch& launch);

/// Division by a run-time constant, laid out as `Divisor` in primitives/common.cuh.
struct Divisor {
  int64_t value = 1;
  uint64_t magic64 = 1;
  uint32_t magic32 = 1, shift = 0;

  Divisor() = default;
  /// Zero is taken as one.
  explicit Divisor(int64_t divisor);
};

/// An operand's first element, given the pointer from `Launch`.
inline void* address(void* buffer, const Operand& operand, Symbols symbols) {
  return static_cast<char*>(buffer) + operand.offset.eval(symbols) * static_cast<int64_t>(size_of(operand.dtype));
}

/// What `Backend::alignment()` promises of every buffer.
constexpr int64_t kBufferAlignment = 16;

}  // namespace camshaft::core::cuda
