#include "backends/cuda/driver/host_copier.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cuda/driver/event.h"
#include "base/parallel.h"
#include "base/pool.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kBytesPerTask = 64 << 10, kSmallestChunk = 1 << 20, kLargestChunk = 4 << 20;
/// Enough to keep up with the bus.
constexpr int kMostThreads = 8;

/// A few chunks let the threads and the bus overlap. Each costs some microseconds in the driver.
size_t chunk_bytes(size_t bytes) { return std::clamp(std::bit_ceil(bytes) / 4, kSmallestChunk, kLargestChunk); }

void copy_on_threads(void* target, const void* source, size_t bytes) {
  static const int threads = std::min(usable_threads(), kMostThreads);
  parallel_for(threads, static_cast<int64_t>((bytes + kBytesPerTask - 1) / kBytesPerTask), [&](int64_t task, int) {
    const size_t start = static_cast<size_t>(task) * kBytesPerTask;
    std::memcpy(static_cast<char*>(target) + start, static_cast<const char*>(source) + start,
                std::min(kBytesPerTask, bytes - start));
  });
}

}  // namespace

const HostCopier::Buffer& HostCopier::idle_buffer(size_t index, size_t bytes) {
  const Driver& cu = driver();
  Buffer& buffer = ring_[index % ring_.size()];
  if (!buffer.event) buffer.event = make_event(device_, kUntimedEvent);
  check(cu.EventSynchronize(buffer.event.get()), "running kernels");
  if (buffer.bytes >= bytes) return buffer;
  void* made = nullptr;
  check(cu.MemHostAlloc(&made, bytes, 0), "allocating pinned memory");
  buffer.memory = device_.own(cu.MemFreeHost, made);
  buffer.bytes = bytes;
  return buffer;
}

void HostCopier::upload(void* target, const void* source, size_t bytes, Handle stream) {
  const Driver& cu = driver();
  const RelaxedCapture relaxed;
  const size_t chunk = chunk_bytes(bytes);
  for (size_t start = 0; start < bytes; start += chunk) {
    const size_t size = std::min(chunk, bytes - start);
    const Buffer& buffer = idle_buffer(next_upload_++, chunk);
    copy_on_threads(buffer.memory.get(), static_cast<const char*>(source) + start, size);
    check(cu.MemcpyHtoDAsync(static_cast<char*>(target) + start, buffer.memory.get(), size, stream),
          "copying to the GPU");
    check(cu.EventRecord(buffer.event.get(), stream), "copying to the GPU");
  }
}

void HostCopier::download(void* target, const void* source, size_t bytes, Handle stream) {
  const Driver& cu = driver();
  const RelaxedCapture relaxed;
  const size_t chunk = chunk_bytes(bytes), count = (bytes + chunk - 1) / chunk;
  const auto size_of_chunk = [&](size_t i) { return std::min(chunk, bytes - i * chunk); };
  for (size_t emptied = 0, requested = 0; emptied < count; ++emptied) {
    for (; requested < std::min(count, emptied + ring_.size()); ++requested) {
      const Buffer& buffer = idle_buffer(requested, chunk);
      check(cu.MemcpyDtoHAsync(buffer.memory.get(), static_cast<const char*>(source) + requested * chunk,
                               size_of_chunk(requested), stream),
            "copying from the GPU");
      check(cu.EventRecord(buffer.event.get(), stream), "copying from the GPU");
    }
    copy_on_threads(static_cast<char*>(target) + emptied * chunk, idle_buffer(emptied, chunk).memory.get(),
                    size_of_chunk(emptied));
  }
}

}  // namespace camshaft::core::cuda
