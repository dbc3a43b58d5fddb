#include "base/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "base/file.h"
#include "base/memory.h"
#include "base/numeric.h"

namespace camshaft::core {
namespace {

constexpr int64_t kHugePage = 2 << 20, kChunkBytes = 64 << 20, kAlignment = 256;

bool is_middling(size_t bytes) { return bytes >= (32 << 10) && bytes <= kChunkBytes / 4; }

/// Addresses are never used twice, and a chunk goes with the last of its pieces.
struct Piece {
  std::shared_ptr<void> chunk;
  int64_t bytes;

  void operator()(void* data) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const auto start = reinterpret_cast<intptr_t>(data);
    const int64_t skipped = round_up(start, page) - start;
    if (bytes > skipped) madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
    chunk.reset();
  }
};

}  // namespace

std::shared_ptr<void> allocate_weights(size_t bytes) {
  if (!is_middling(bytes)) return allocate_host(bytes);
  static std::mutex mutex;
  static std::weak_ptr<void> current;
  static int64_t used = 0;
  const std::lock_guard lock(mutex);
  const int64_t size = round_up(static_cast<int64_t>(bytes), kAlignment);
  std::shared_ptr<void> chunk = current.lock();
  if (!chunk || used + size > kChunkBytes) {
    chunk = allocate_host(kChunkBytes);
    current = chunk;
    const auto start = reinterpret_cast<intptr_t>(chunk.get());
    used = round_up(start, kHugePage) - start;
  }
  void* data = static_cast<char*>(chunk.get()) + used;
  used += size;
  return {data, Piece{std::move(chunk), size}};
}

Tensor on_huge_pages(const Tensor& tensor) {
  if (!is_middling(tensor.bytes())) return owned(tensor);
  const Tensor copy(tensor.dtype(), tensor.shape(), allocate_weights(tensor.bytes()));
  std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  evict(tensor);
  return copy;
}

void prefer_huge_pages(void* data, size_t bytes) {
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr)
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace camshaft::core
