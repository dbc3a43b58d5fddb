#include "runtime/arena.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace camshaft::core {

void* Arena::reserve(size_t index, size_t bytes, bool keep) {
  if (index >= regions_.size()) regions_.resize(index + 1);
  Region& region = regions_[index];
  if (region.memory && bytes <= region.bytes) return region.memory.get();
  refuse_while_capturing();
  ++generation_;
  if (pinned_ || defers_frees_) outgrown_.push_back(region.memory);
  if (!keep) region = {};  // Before the new block, so that the two never add up.
  const size_t size =
      round_up(static_cast<int64_t>(std::max({bytes, region.bytes + region.bytes / 2, size_t{1}})), kGrain);
  Region grown{allocate(size), size};
  if (region.memory) queue_.copy(grown.memory.get(), region.memory.get(), region.bytes, Queue::Direction::on_device);
  region = std::move(grown);
  return region.memory.get();
}

void* Arena::replace(size_t index, size_t bytes) {
  if (index >= regions_.size()) regions_.resize(index + 1);
  refuse_while_capturing();
  Region grown{allocate(bytes), bytes};
  ++generation_;
  outgrown_.push_back(std::exchange(regions_[index], std::move(grown)).memory);
  return address(index);
}

void Arena::refuse_while_capturing() const {
  if (queue_.capturing()) {
    fail("memory cannot be allocated while the stream is being captured. Run the context once at this shape first");
  }
}

std::shared_ptr<void> Arena::allocate(size_t bytes) {
  void* start = unused_.data();
  size_t room = unused_.size();
  if (std::align(kGrain, bytes, start, room) == nullptr) return backend_.allocate(bytes);
  unused_ = unused_.last(room - bytes);
  return {start, [](void*) {}};
}

void Arena::borrow(std::span<std::byte> memory) {
  if (memory.data() == borrowed_.data() && memory.size() == borrowed_.size()) return;
  for (const Region& region : regions_) {
    if (pinned_) outgrown_.push_back(region.memory);
  }
  regions_.clear();
  borrowed_ = memory;
  unused_ = memory;
  ++generation_;
}

void Arena::release_outgrown() {
  if (!pinned_) outgrown_.clear();
}

size_t Arena::bytes() const {
  size_t total = 0;
  for (const Region& region : regions_) total += region.bytes;
  return total;
}

}  // namespace camshaft::core
