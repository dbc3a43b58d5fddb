#include "result_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace camshaft::python {
namespace {

constexpr size_t kMostKeptBytes = size_t{256} << 20;
/// This one handle means another stream on each thread.
constexpr Stream kPerThreadStream = 2;

/// Four sizes to each doubling, so that results of changing shapes share blocks.
size_t block_bytes(size_t bytes) {
  constexpr size_t kSmallest = 4096;
  const size_t step = std::max(std::bit_floor(bytes) / 4, kSmallest);
  return std::max((bytes + step - 1) / step, size_t{1}) * step;
}

}  // namespace

Tensor ResultPool::take(size_t bytes, std::optional<Stream> stream) {
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(idle_.begin(), idle_.end(), [&](const Block& block) {
    return block.stream == stream && block.memory.bytes() == bytes;
  });
  if (found == idle_.end()) {
    lock.unlock();
    return engine_.allocate(DType::u8, {static_cast<int64_t>(bytes)});
  }
  Tensor memory = std::move(found->memory);
  idle_.erase(found);
  return memory;
}

DeviceArray ResultPool::allocate(DType dtype, const std::vector<int64_t>& shape, std::optional<Stream> stream) {
  const size_t bytes = Tensor(dtype, shape, nullptr, Memory::device).bytes();
  Block block{take(block_bytes(bytes), stream), stream.value_or(0)};
  auto is_shared = std::make_shared<std::atomic<bool>>(!stream || stream == kPerThreadStream);
  void* const data = block.memory.data();
  const auto release = [pool = weak_from_this(), block = std::move(block), is_shared](void*) {
    if (const std::shared_ptr<ResultPool> alive = pool.lock()) alive->give_back(block, *is_shared);
  };
  return {.tensor = Tensor(dtype, shape, {data, release}, Memory::device), .is_shared = std::move(is_shared)};
}

void ResultPool::give_back(Block block, bool is_shared) {
  std::unique_lock lock(mutex_);
  if (is_shared) {
    retired_bytes_ += block.memory.bytes();
    retired_.push_back(std::move(block));
  } else {
    idle_.push_back(std::move(block));
  }
  if (retired_bytes_ <= kMostKeptBytes) return;
  lock.unlock();
  trim();
}

void ResultPool::trim() {
  std::vector<Block> retired, idle;  // Freed once the lock has been given up.
  const std::lock_guard lock(mutex_);
  retired.swap(retired_);
  retired_bytes_ = 0;
  size_t idle_bytes = 0;
  for (const Block& block : idle_) idle_bytes += block.memory.bytes();
  if (idle_bytes > kMostKeptBytes) idle.swap(idle_);
}

}  // namespace camshaft::python
