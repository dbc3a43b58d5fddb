// Buffers and streams.
#include <cstring>
#include <new>
#include <optional>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/stream.h"
#include "c_api/status.h"

using namespace camshaft::c_api;
namespace cuda = camshaft::core::cuda;

struct CamshaftBuffer {
  std::shared_ptr<void> memory;
};

struct CamshaftStream {
  /// None for the CPU.
  std::optional<cuda::Stream> gpu;
};

namespace {

std::shared_ptr<void> allocate(int32_t gpu, CamshaftBufferKind kind, size_t bytes) {
  static constexpr std::align_val_t kAlignment{256};
  if (kind != CAMSHAFT_ON_DEVICE && kind != CAMSHAFT_PINNED)
    camshaft::core::fail("there is no kind of buffer number {}", kind);
  if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
  if (gpu == CAMSHAFT_CPU)
    return {::operator new(bytes, kAlignment), [](void* data) { ::operator delete(data, kAlignment); }};
  const cuda::Device& device = cuda::Device::open(gpu);
  return kind == CAMSHAFT_PINNED ? cuda::allocate_pinned(device, bytes) : device.allocate(bytes);
}

}  // namespace

int32_t camshaft_gpu_count() noexcept { return cuda::driver().device_count; }

CamshaftStatus* camshaft_buffer_create(int32_t gpu, CamshaftBufferKind kind, size_t bytes,
                                       CamshaftBuffer** buffer) noexcept {
  return create(buffer, "buffer", [&] { return new CamshaftBuffer{allocate(gpu, kind, bytes)}; });
}

void* camshaft_buffer_data(const CamshaftBuffer* buffer) noexcept {
  return buffer != nullptr ? buffer->memory.get() : nullptr;
}

void camshaft_buffer_release(CamshaftBuffer* buffer) noexcept { delete buffer; }

CamshaftStatus* camshaft_stream_create(int32_t gpu, CamshaftStream** stream) noexcept {
  return create(stream, "stream", [&] {
    return gpu == CAMSHAFT_CPU ? new CamshaftStream{} : new CamshaftStream{cuda::Stream(cuda::Device::open(gpu))};
  });
}

CamshaftStatus* camshaft_stream_borrow(int32_t gpu, void* handle, CamshaftStream** stream) noexcept {
  return create(stream, "stream", [&] {
    return gpu == CAMSHAFT_CPU ? new CamshaftStream{}
                               : new CamshaftStream{cuda::Stream(cuda::Device::open(gpu), handle)};
  });
}

void* camshaft_stream_handle(const CamshaftStream* stream) noexcept {
  return stream != nullptr && stream->gpu ? stream->gpu->handle() : nullptr;
}

CamshaftStatus* camshaft_stream_copy(CamshaftStream* stream, void* target, const void* source, size_t bytes) noexcept {
  return guarded([&] {
    std::optional<cuda::Stream>& gpu = given(stream, "stream")->gpu;
    if (bytes == 0) return;
    given(target, "target");
    given(source, "source");
    if (gpu) return gpu->copy(target, source, bytes);
    std::memmove(target, source, bytes);
  });
}

CamshaftStatus* camshaft_stream_wait(CamshaftStream* stream) noexcept {
  return guarded([&] {
    if (given(stream, "stream")->gpu) stream->gpu->synchronize();
  });
}

void camshaft_stream_release(CamshaftStream* stream) noexcept { delete stream; }
