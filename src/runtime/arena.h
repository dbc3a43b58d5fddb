#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"

namespace camshaft::core {

/// One context's device memory: numbered regions, each of which grows to the largest size asked of it.
class Arena {
 public:
  /// Regions' sizes and addresses are multiples of this.
  static constexpr int64_t kGrain = 256;

  Arena(const Backend& backend, Queue& queue) : backend_(backend), queue_(queue) {}

  /// Makes a region at least `bytes` long. With `keep` its contents survive, and it grows with room to spare.
  void* reserve(size_t region, size_t bytes, bool keep = false);
  /// Gives a region new memory, even if the old would be long enough. The old is kept until `release_outgrown`.
  void* replace(size_t region, size_t bytes);
  /// Starts afresh, and cuts regions from the caller's memory while it lasts. No run may be half done.
  void borrow(std::span<std::byte> memory);
  void* address(size_t region) const { return region < regions_.size() ? regions_[region].memory.get() : nullptr; }
  /// Changes whenever an address does.
  uint64_t generation() const { return generation_; }
  size_t bytes() const;
  /// A graph that the caller has captured holds today's addresses, so from now on outgrown memory is kept.
  void pin() { pinned_ = true; }
  /// Freeing memory waits for the device. While this is on, outgrown memory is kept until `release_outgrown`.
  void defer_frees(bool defers) { defers_frees_ = defers; }
  void release_outgrown();

 private:
  struct Region {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  void refuse_while_capturing() const;
  std::shared_ptr<void> allocate(size_t bytes);

  const Backend& backend_;
  Queue& queue_;
  std::vector<Region> regions_;
  std::vector<std::shared_ptr<void>> outgrown_;
  std::span<std::byte> borrowed_, unused_;
  uint64_t generation_ = 1;
  bool pinned_ = false, defers_frees_ = false;
};

}  // namespace camshaft::core
