#pragma once

#include "runtime/overflow_guard.h"

namespace camshaft::core {

/// Consecutive floats to search, in terms that need no knowledge of their type. Each is judged by its top 32 bits, with
/// zeros after a 16-bit one. It is laid out as a range in cuda/driver/overflow_scan.ptx.
struct ScanRange {
  const void* data = nullptr;
  int64_t count = 0;
  uint32_t width = 0;
  Suspects suspects = 0;
  uint32_t limit = 0, infinity = 0;
  /// If not null, it counts the rows of `row_bytes` at the end that are padding, and are left out.
  const int32_t* padding = nullptr;
  int64_t row_bytes = 0;
};

/// For FP16, BF16, FP32 and FP64.
ScanRange scan_range(DType dtype, const void* data, int64_t count, Suspects suspects, double limit = 0);
/// From the operand's lowest address to its highest, gaps included.
ScanRange scan_range(const Scan& scan, const void* buffer, Symbols symbols);

/// Which of its suspects a range in host memory holds.
Suspects find_suspects(const ScanRange& range);

/// Whether the type has infinities.
constexpr bool can_be_infinite(DType dtype) { return is_float(dtype) && dtype < DType::f8e4m3; }

}  // namespace camshaft::core
