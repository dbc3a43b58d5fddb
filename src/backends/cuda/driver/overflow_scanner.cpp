#include "backends/cuda/driver/overflow_scanner.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "backends/cuda/codegen/embedded.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

struct Header {
  void* report;
  void* evidence;
  size_t range_count, saved_count, note_count;
};

static_assert(sizeof(Header) == 40 && sizeof(ScanRange) == 32 && sizeof(ScanOrder::Saved) == 16);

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

struct OverflowScanner::Report {
  uint32_t is_claimed = 0, is_complete = 0;
  int64_t note_count = 0;
  int64_t notes[ScanOrder::kMostBytes / sizeof(int64_t)] = {};
};

OverflowScanner::OverflowScanner(const Device& device) : device_(device) {
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check(driver().MemHostAlloc(&memory, sizeof(Report), kMappedEverywhere), "allocating pinned memory");
  report_ = std::static_pointer_cast<Report>(device.own(driver().MemFreeHost, new (memory) Report));
}

KernelNode OverflowScanner::node(const ScanOrder& order) {
  static_assert(sizeof(Header) + ScanOrder::kMostBytes <= kMostArgumentBytes);
  const Header header{report_.get(), order.evidence, order.ranges.size(), order.saved.size(), order.notes.size()};
  std::byte* end = arguments_.data();
  for (const std::span<const std::byte> part :
       {std::span<const std::byte>(std::as_bytes(std::span(&header, 1))), std::as_bytes(order.ranges),
        std::as_bytes(order.saved), std::as_bytes(order.notes)}) {
    end = std::copy(part.begin(), part.end(), end);
  }
  const size_t bytes = std::bit_ceil(std::max<size_t>(end - arguments_.data(), 256));
  Function& function = functions_[bytes];
  if (function.handle == nullptr) function = device_.function(source(device_.target(), bytes), "overflow_scan");

  constexpr int64_t kThreads = 256, kLoadsInFlight = 4, kBlocksPerMultiprocessor = 8;
  int64_t longest = 1;
  for (const ScanRange& range : order.ranges) longest = std::max(longest, range.count);
  const int64_t blocks = std::min(ceil_div(longest, kThreads * kLoadsInFlight),
                                  kBlocksPerMultiprocessor * device_.target().multiprocessors);
  const LaunchSizes sizes{
      {static_cast<unsigned>(blocks), static_cast<unsigned>(order.ranges.size()), 1}, {kThreads, 1, 1}, 0};
  return {function.handle, sizes, &argument_pointer_, {}};
}

std::optional<Ints> OverflowScanner::finding() const {
  if (std::atomic_ref(report_->is_complete).load(std::memory_order_acquire) == 0) return std::nullopt;
  return Ints(report_->notes, report_->notes + report_->note_count);
}

void OverflowScanner::clear() { *report_ = {}; }

}  // namespace camshaft::core::cuda
