#include "onnxruntime/memory.h"

#include <algorithm>
#include <bit>

#include "onnxruntime/lane.h"

namespace camshaft::hosts::ort {
namespace {

/// Four sizes to each power of two, so that tensors of like sizes share blocks.
size_t block_size(size_t bytes) {
  constexpr size_t kSmallestStep = 512;
  const size_t step = std::max(std::bit_floor(bytes) / 4, kSmallestStep);
  return std::max((bytes + step - 1) / step * step, bytes);
}

bool is_reachable(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
         api.MemoryDevice_GetVendorId(device) == kNvidia;
}

bool can_copy(const OrtDataTransferImpl* /*self*/, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  return is_reachable(from) && is_reachable(to) && std::max(gpu_of(from), gpu_of(to)) != CAMSHAFT_CPU;
}

OrtStatus* copy_tensors(OrtDataTransferImpl* /*self*/, const OrtValue** sources, OrtValue** targets,
                        OrtSyncStream** streams, size_t count) noexcept {
  return guarded([&] {
    for (size_t i = 0; i < count; ++i) {
      const Ort::ConstValue source(sources[i]);
      Ort::UnownedValue target(targets[i]);
      const size_t bytes = source.GetTensorSizeInBytes();
      if (target.GetTensorSizeInBytes() != bytes) throw Failure("a tensor cannot be copied to one of another size");
      const bool has_stream = streams != nullptr && streams[i] != nullptr;
      void* const stream = has_stream ? Ort::GetApi().SyncStream_GetHandle(streams[i]) : nullptr;
      void* const to = target.GetTensorMutableRawData();
      Lane* const lane = has_stream ? nullptr : Lane::current();
      if (lane != nullptr && gpu_of(source) == CAMSHAFT_CPU && gpu_of(target) == lane->gpu()) {
        lane->enqueue_copy(to, source.GetTensorRawData(), bytes);
      } else {
        copy_and_wait(std::max(gpu_of(source), gpu_of(target)), to, source.GetTensorRawData(), bytes, stream);
      }
    }
  });
}

}  // namespace

void copy_and_wait(int32_t gpu, void* target, const void* source, size_t bytes, void* stream) {
  if (bytes == 0) return;
  if (stream != nullptr) {
    Lane::leave();
    const auto borrowed = make<CamshaftStream>(camshaft_stream_borrow, gpu, stream);
    check(camshaft_stream_copy(borrowed.get(), target, source, bytes));
    return check(camshaft_stream_wait(borrowed.get()));
  }
  const Lane::Held spare = Lane::current() == nullptr ? Lane::take(gpu) : nullptr;
  Lane& lane = spare ? *spare : *Lane::current();
  lane.enqueue_copy(target, source, bytes);
  lane.wait();
}

Allocator::Allocator(const OrtMemoryInfo* info) : OrtAllocator{}, info_(info) {
  version = ORT_API_VERSION;
  Info = [](const OrtAllocator* self) { return static_cast<const Allocator*>(self)->info_; };
  Alloc = [](OrtAllocator* self, size_t bytes) -> void* {
    void* data = nullptr;
    // Null is the only way to report a failure.
    const Ort::Status unheeded(guarded([&] { data = static_cast<Allocator*>(self)->allocate(bytes); }));
    if (data == nullptr) Lane::leave();  // The run will throw, and never say that it has ended.
    return data;
  };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* data) {
    const Ort::Status unheeded(guarded([&] { static_cast<Allocator*>(self)->deallocate(data); }));
  };
}

void* Allocator::allocate(size_t bytes) {
  Block block{nullptr, block_size(bytes)};
  const std::lock_guard lock(mutex_);
  if (std::vector<Block>& alike = idle_[block.bytes]; !alike.empty()) {
    block = std::move(alike.back());
    alike.pop_back();
    idle_bytes_ -= block.bytes;
  } else {
    block.memory = ask_driver(block.bytes);
  }
  bytes_in_use_ += block.bytes;
  most_in_use_ = std::max(most_in_use_, bytes_in_use_);
  void* const data = camshaft_buffer_data(block.memory.get());
  in_use_.emplace(data, std::move(block));
  return data;
}

Owned<CamshaftBuffer> Allocator::ask_driver(size_t bytes) {
  constexpr size_t kAlwaysKept = size_t{256} << 20;
  const int32_t gpu = Ort::ConstMemoryInfo(info_).GetDeviceId();
  if (idle_bytes_ > std::max(most_in_use_, kAlwaysKept)) drop_idle();
  CamshaftBuffer* buffer = nullptr;
  camshaft_status_release(camshaft_buffer_create(gpu, CAMSHAFT_ON_DEVICE, bytes, &buffer));
  if (buffer != nullptr) return Owned<CamshaftBuffer>(buffer);
  drop_idle();
  return make<CamshaftBuffer>(camshaft_buffer_create, gpu, CAMSHAFT_ON_DEVICE, bytes);
}

void Allocator::drop_idle() {
  idle_.clear();
  idle_bytes_ = 0;
}

void Allocator::deallocate(void* data) {
  Lane::leave();  // It may still be using the block.
  const std::lock_guard lock(mutex_);
  auto entry = in_use_.extract(data);
  if (!entry) return;
  const size_t bytes = entry.mapped().bytes;
  bytes_in_use_ -= bytes;
  idle_[bytes].push_back(std::move(entry.mapped()));
  idle_bytes_ += bytes;
}

OrtDataTransferImpl* new_data_transfer() {
  const auto release = [](OrtDataTransferImpl* self) noexcept { delete self; };
  return new OrtDataTransferImpl{ORT_API_VERSION, release, can_copy, copy_tensors};
}

}  // namespace camshaft::hosts::ort
