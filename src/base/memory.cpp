#include "base/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#endif

namespace camshaft::core {

// malloc keeps freed blocks of weight size for itself, which would add a model's size to peak memory.
constexpr size_t kMapFrom = size_t{1} << 20;

std::shared_ptr<void> allocate_host(size_t bytes) {
  constexpr size_t kAlignment = 256;
  if (bytes >= kMapFrom) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data != MAP_FAILED) {
      madvise(data, bytes, MADV_HUGEPAGE);
      return {data, [bytes](void* block) { munmap(block, bytes); }};
    }
  } else if (void* block = std::calloc(bytes + kAlignment, 1)) {
    size_t room = bytes + kAlignment;
    void* data = block;
    std::align(kAlignment, bytes, data, room);
    // The slack would hide small overruns from AddressSanitizer.
    ASAN_POISON_MEMORY_REGION(block, bytes + kAlignment - room);
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(data) + bytes, room - bytes);
    return {data, [block](void*) { std::free(block); }};
  }
  fail("out of host memory: cannot allocate {} bytes. Use smaller shapes, or free some memory", bytes);
}

std::shared_ptr<void> allocate_sparse(size_t bytes) {
  std::shared_ptr<void> block = allocate_host(bytes);
  if (bytes >= kMapFrom) madvise(block.get(), bytes, MADV_NOHUGEPAGE);
  return block;
}

}  // namespace camshaft::core
