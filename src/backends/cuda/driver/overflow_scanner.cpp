#include "backends/cuda/driver/overflow_scanner.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "backends/cuda/codegen/embedded.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

/// The start of the kernel's parameter. The comments give the offsets that the PTX uses.
struct Header {
  ScanLog* log;          // 0
  void* counters;        // 8
  ScanOrder::Ring ring;  // 16, 24 and 32
  uint32_t ends_run;     // 40
  uint32_t range_count;  // 44
  uint64_t saved_count;  // 48
  uint64_t note_count;   // 56
};

static_assert(sizeof(Header) == 64 && sizeof(ScanRange) == 48 && sizeof(ScanOrder::Saved) == 16);
static_assert(offsetof(ScanLog, records) == 16 && ScanLog::kMostRecords == 1024);

void replace(std::string& text, std::string_view name, std::string_view value) {
  text.replace(text.find(name), name.size(), value);
}

std::string source(const Target& target, size_t argument_bytes) {
  const bool overlaps = target.has_dependent_launch();
  std::string text = overlaps ? ".version 7.8\n.target sm_90\n" : ".version 7.0\n.target sm_50\n";
  text += embedded_text("driver/overflow_scan.ptx");
  replace(text, "ARGUMENT_BYTES", std::to_string(argument_bytes));
  replace(text, "WAIT_FOR_PRODUCERS", overlaps ? "griddepcontrol.wait; griddepcontrol.launch_dependents;" : "");
  return text;
}

}  // namespace

OverflowScanner::OverflowScanner(const Device& device) : device_(device) {
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check(driver().MemHostAlloc(&memory, sizeof(ScanLog), kMappedEverywhere), "allocating pinned memory");
  log_ = std::static_pointer_cast<ScanLog>(device.own(driver().MemFreeHost, new (memory) ScanLog));
}

KernelNode OverflowScanner::node(const ScanOrder& order) {
  static_assert(sizeof(Header) + ScanOrder::kMostBytes <= kMostArgumentBytes);
  const Header header{.log = log_.get(),
                      .counters = order.counters,
                      .ring = order.ring,
                      .ends_run = order.ends_run ? 1U : 0U,
                      .range_count = static_cast<uint32_t>(order.ranges.size()),
                      .saved_count = order.saved.size(),
                      .note_count = order.notes.size()};
  std::byte* end = arguments_.data();
  for (const std::span<const std::byte> part :
       {std::span<const std::byte>(std::as_bytes(std::span(&header, 1))), std::as_bytes(order.ranges),
        std::as_bytes(order.saved), std::as_bytes(order.notes)}) {
    end = std::copy(part.begin(), part.end(), end);
  }
  const size_t bytes = std::bit_ceil(std::max<size_t>(end - arguments_.data(), 256));
  Function& function = functions_[bytes];
  if (function.handle == nullptr) function = device_.function(source(device_.target(), bytes), "overflow_scan");

  constexpr int64_t kThreads = 512;
  constexpr int64_t kBytesPerLoad = 16;
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  int64_t most_bytes = 1;
  for (const ScanRange& range : order.ranges) most_bytes = std::max(most_bytes, range.count * range.width);
  const int64_t blocks = std::min(ceil_div(most_bytes, kThreads * kBytesPerLoad),
                                  kBlocksPerMultiprocessor * device_.target().multiprocessors);
  const LaunchSizes sizes{
      {static_cast<unsigned>(blocks), static_cast<unsigned>(order.ranges.size()), 1}, {kThreads, 1, 1}, 0};
  return {function.handle, sizes, &argument_pointer_, {}};
}

}  // namespace camshaft::core::cuda
