#pragma once

#include "runtime/backend.h"
#include "runtime/scan_range.h"

namespace camshaft::core {

/// Where scans on the device list the runs in which they found something. Both the host and the device can reach it,
/// and each field has one writer. The counts never go down. cuda/driver/overflow_scan.ptx has the same layout.
struct ScanLog {
  static constexpr uint32_t kMostRecords = 1024;

  /// The device counts the runs that it has saved, and those that it had no room for.
  uint32_t saved = 0;
  uint32_t missed = 0;
  /// The host counts the saved runs that it has read, whose room may be used again.
  uint32_t taken = 0;
  /// The device address of each saved run's record, by its number modulo `kMostRecords`.
  const void* records[kMostRecords] = {};
};

/// A search for the traces of an overflow, on the device. The host hears of a find only later, when the caller may have
/// reused the run's inputs. So a run's first find writes a record, which holds `notes` and then each of `saved`.
struct ScanOrder {
  /// Device memory that starts at a multiple of `kAlignment`.
  struct Saved {
    const void* data = nullptr;
    int64_t bytes = 0;
  };

  /// Device memory for records. Record number n goes to place n modulo `capacity`.
  struct Ring {
    void* data = nullptr;
    int64_t record_bytes = 0;
    uint32_t capacity = 0;
  };

  /// Each part of a record starts at a multiple of this.
  static constexpr int64_t kAlignment = 16;
  /// The most bytes of ranges, saved tensors' entries and notes that a kernel's arguments hold.
  static constexpr size_t kMostBytes = 4032;
  static constexpr size_t kCounterBytes = 16;

  /// At least one.
  std::span<const ScanRange> ranges;
  std::span<const Saved> saved;
  std::span<const int64_t> notes;
  Ring ring;
  /// `kCounterBytes` of device memory, zero at first, with which the device tells one run from the next. The host
  /// cannot number the runs, since a CUDA graph repeats the same order.
  void* counters = nullptr;
  /// Whether it is its run's last.
  bool ends_run = false;
};

/// A queue whose work goes to a stream, on which plugins may enqueue their own.
class StreamQueue : public Queue {
 public:
  /// Valid between `begin` and `end`.
  virtual void* stream() const = 0;

  /// Enqueues one launch, as a kernel would.
  virtual void scan(const ScanOrder& order) = 0;
  /// Null until the first scan.
  virtual ScanLog* scan_log() = 0;
};

}  // namespace camshaft::core
