#pragma once

#include "runtime/backend.h"
#include "runtime/scan_range.h"

namespace camshaft::core {

/// A search for the traces of an overflow, on the device. The host hears of a find only later, when the caller may have
/// reused the run's inputs, so the first find saves what a diagnosis needs.
struct ScanOrder {
  /// Device memory that starts at a multiple of `kAlignment`.
  struct Saved {
    const void* data = nullptr;
    int64_t bytes = 0;
  };

  static constexpr int64_t kAlignment = 16;
  /// The most bytes of ranges, saved tensors' entries and notes that a kernel's arguments hold.
  static constexpr size_t kMostBytes = 4032;

  std::span<const ScanRange> ranges;
  /// They are copied to `evidence` in order, each to a multiple of `kAlignment`.
  std::span<const Saved> saved;
  void* evidence = nullptr;
  std::span<const int64_t> notes;
};

/// A queue whose work goes to a stream, on which plugins may enqueue their own.
class StreamQueue : public Queue {
 public:
  /// Valid between `begin` and `end`.
  virtual void* stream() const = 0;

  /// Enqueues one launch, as a kernel would.
  virtual void scan(const ScanOrder& order) = 0;
  /// The notes of the first scan to find something, once that is done. It does not wait.
  virtual std::optional<Ints> scan_finding() const = 0;
  /// Lets another scan report. Nothing may be in flight.
  virtual void clear_scan_finding() = 0;
};

}  // namespace camshaft::core
