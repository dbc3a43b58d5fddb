#include "backends/cuda/driver/device.h"

#include <algorithm>
#include <climits>
#include <map>
#include <mutex>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/host_copier.h"
#include "base/error.h"
#include "camshaft/hardware.h"

namespace camshaft::core::cuda {
namespace {

constexpr unsigned kNonBlockingStream = 1;

int handle_of(int ordinal) {
  int handle = 0;
  check(driver().DeviceGet(&handle, ordinal), "opening the GPU");
  return handle;
}

int attribute_of(int handle, DeviceAttribute attribute) {
  int value = 0;
  check(driver().DeviceGetAttribute(&value, attribute, handle), "asking about the GPU");
  return value;
}

Target target_of(int handle) {
  const auto query = [&](DeviceAttribute attribute) { return attribute_of(handle, attribute); };
  using enum DeviceAttribute;
  Target target(query(capability_major) * 10 + query(capability_minor));
  target.fp32_flops_per_microsecond *= static_cast<double>(query(multiprocessors)) / target.multiprocessors;
  target.multiprocessors = query(multiprocessors);
  const bool is_held = target.chip.capability != target.real_capability;
  target.shared_per_block = std::min(query(shared_per_block), is_held ? target.shared_per_block : INT_MAX);
  target.shared_per_multiprocessor =
      std::min(query(shared_per_multiprocessor), is_held ? target.shared_per_multiprocessor : INT_MAX);
  target.l2_bytes = static_cast<size_t>(query(l2_bytes));
  return target;
}

/// The thread's current context if the caller made that for this GPU, as PyCUDA does. Else null.
Handle callers_context(int handle) {
  const Driver& cu = driver();
  Handle current = nullptr, primary = nullptr;
  int device = -1, primary_is_active = 0;
  unsigned flags = 0;
  if (cu.CtxGetCurrent(&current) != 0 || current == nullptr || cu.CtxGetDevice(&device) != 0 || device != handle ||
      cu.DevicePrimaryCtxGetState(handle, &flags, &primary_is_active) != 0) {
    return nullptr;
  }
  if (primary_is_active != 0) check(cu.DevicePrimaryCtxRetain(&primary, handle), "finding the GPU's context");
  return current != primary ? current : nullptr;
}

/// A number that no other allocation of the process has had, or zero if nothing is allocated there.
uint64_t allocation_id(const void* address) noexcept {
  constexpr int kBufferId = 7;
  uint64_t id = 0;
  void* const answer = &id;
  return driver().PointerGetAttributes(1, &kBufferId, &answer, address) == 0 ? id : 0;
}

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

const Device& Device::open(int ordinal) {
  const Driver& cu = driver();
  if (!cu.problem.empty()) fail("device \"cuda:{}\" cannot be used: {}", ordinal, cu.problem);
  if (ordinal < 0 || ordinal >= cu.device_count) {
    fail("there is no device \"cuda:{}\": the last GPU is \"cuda:{}\"", ordinal, cu.device_count - 1);
  }
  static std::mutex mutex;
  static auto* const opened = new std::map<std::pair<int, Handle>, const Device*>;
  const std::lock_guard lock(mutex);
  const Device*& device = (*opened)[{ordinal, callers_context(handle_of(ordinal))}];
  if (device == nullptr || !device->is_alive()) device = new Device(ordinal);
  return *device;
}

DeviceInfo Device::describe(int ordinal) {
  const int handle = handle_of(ordinal);
  const Target target = target_of(handle);
  char name[256] = {};
  size_t memory = 0;
  check(driver().DeviceGetName(name, sizeof(name) - 1, handle), "asking about the GPU");
  check(driver().DeviceTotalMem(&memory, handle), "asking about the GPU");
  DeviceInfo info{fmt::format("cuda:{}", ordinal), name, fmt::format("sm_{}", target.chip.capability),
                  target.multiprocessors, memory};
  info.features = fast_features(std::clamp(target.chip.capability, 50, 129));
  if (target.has_mma(DType::f16)) info.features.emplace_back("mma");
  if (target.has_wgmma()) info.features.emplace_back("wgmma");
  if (target.has_dependent_launch()) info.features.emplace_back("dependent-launch");
  return info;
}

std::map<std::string, double> Device::peak_flops(int ordinal) {
  const Target target = target_of(handle_of(ordinal));
  const Chip& chip = target.chip;
  // Two operations for each multiply-add, and a thousand cycles for each kilohertz.
  const double scale =
      2e3 * attribute_of(handle_of(ordinal), DeviceAttribute::clock_kilohertz) * target.multiprocessors;
  const double fp16 = chip.fp16_rate * scale;
  std::map<std::string, double> rates = {{"float32", chip.fp32_rate * scale}, {"float16", fp16}, {"int8", 2 * fp16}};
  if (target.has_mma(DType::bf16)) rates.insert({{"bfloat16", fp16}, {"tf32", fp16 / 2}});
  if (chip.has(Chip::kFp8)) rates.insert({{"float8_e4m3fn", 2 * fp16}, {"float8_e5m2", 2 * fp16}});
  return rates;
}

Device::Device(int ordinal) : ordinal_(ordinal), info_(describe(ordinal)), target_(target_of(handle_of(ordinal))) {
  const int handle = handle_of(ordinal);
  // Attaching keeps a caller's context alive after it detaches, which PyCUDA does before engines are destroyed.
  check(callers_context(handle) ? driver().CtxAttach(&context_, 0) : driver().DevicePrimaryCtxRetain(&context_, handle),
        "making the GPU's context");
  const Scope scope(*this);
  check(driver().StreamCreate(&upload_stream_, kNonBlockingStream), "making a stream");
  const RelaxedCapture relaxed;
  check(driver().MemAlloc(&marker_, 1), "allocating memory");
  marker_id_ = allocation_id(marker_);
}

Device::Device(const Device& opened, std::shared_ptr<DeviceAllocator> allocator)
    : opened_(&opened),
      ordinal_(opened.ordinal_),
      allocator_(std::move(allocator)),
      context_(opened.context_),
      marker_(opened.marker_),
      marker_id_(opened.marker_id_),
      upload_stream_(opened.upload_stream_),
      info_(opened.info_),
      target_(opened.target_) {}

std::shared_ptr<const Device> Device::with_allocator(std::shared_ptr<DeviceAllocator> allocator) const {
  return std::shared_ptr<const Device>(new Device(*opened_, std::move(allocator)));
}

bool Device::is_alive() const noexcept { return allocation_id(marker_) == marker_id_; }

void Device::enter() const { check(driver().CtxPushCurrent(context_), "entering the GPU's context"); }

void Device::leave() noexcept {
  Handle popped = nullptr;
  driver().CtxPopCurrent(&popped);
}

void Device::release(int (*destroy)(void*), void* handle) const noexcept {
  // Once the context has gone, or the process is exiting, there is nothing left to release.
  if (!is_alive() || driver().CtxPushCurrent(context_) != 0) return;
  const RelaxedCapture relaxed;
  destroy(handle);
  leave();
}

std::shared_ptr<void> Device::own(int (*destroy)(void*), void* handle) const {
  return {handle, [device = opened_, destroy](void* owned) { device->release(destroy, owned); }};
}

std::shared_ptr<void> Device::module(std::string_view code) const {
  return opened_->modules_.get(code, [&] {
    const std::string image(code);  // Aligned, and ended by a zero.
    Handle handle = nullptr;
    check(driver().ModuleLoadData(&handle, image.c_str()), "loading a kernel");
    return own(driver().ModuleUnload, handle);
  });
}

Function Device::function(std::string_view code, const char* name) const {
  const Driver& cu = driver();
  const Scope scope(*this);
  const RelaxedCapture relaxed;
  Function function{nullptr, module(code)};
  check(cu.ModuleGetFunction(&function.handle, function.module.get(), name), "finding a kernel");
  int fixed = 0;
  check(cu.FuncGetAttribute(&fixed, FunctionAttribute::static_shared, function.handle), "preparing a kernel");
  check(cu.FuncSetAttribute(function.handle, FunctionAttribute::most_dynamic_shared, target_.shared_per_block - fixed),
        "preparing a kernel");
  return function;
}

int Device::resident_blocks(const Function& function, int threads, int shared_bytes) const {
  const Scope scope(*this);
  int blocks = 0;
  check(driver().OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function.handle, threads, shared_bytes),
        "asking how many blocks fit");
  return blocks;
}

int Device::resident_clusters(const Function& function, int threads, int shared_bytes, int cluster) const {
  const Scope scope(*this);
  const auto blocks = static_cast<unsigned>(cluster);
  const LaunchAttribute size{LaunchAttribute::Id::cluster_size, {blocks, 1, 1}};
  const LaunchSizes sizes{{blocks, 1, 1}, {static_cast<unsigned>(threads), 1, 1}, static_cast<unsigned>(shared_bytes)};
  const LaunchConfig config{sizes, nullptr, &size, 1};
  int clusters = 0;
  check(driver().OccupancyMaxActiveClusters(&clusters, function.handle, &config), "asking how many clusters fit");
  return clusters;
}

std::shared_ptr<void> Device::take_from_allocator(size_t bytes) const {
  constexpr uintptr_t kAlignment = 256;
  void* data = allocator_->allocate(ordinal_, bytes);
  if (data == nullptr) fail("{} is out of memory: the allocator refused {:.1f} MiB", info_.id, mebibytes(bytes));
  std::shared_ptr<void> memory(data, [device = opened_, allocator = allocator_](void* given) {
    const bool has_entered = device->is_alive() && driver().CtxPushCurrent(device->context_) == 0;
    if (has_entered) driver().CtxSynchronize();
    allocator->deallocate(device->ordinal_, given);
    if (has_entered) leave();
  });
  if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0)
    fail("the allocator gave the address {}, which is not a multiple of {}", data, kAlignment);
  return memory;
}

std::shared_ptr<void> Device::allocate(size_t bytes) const {
  const Scope scope(*this);
  const RelaxedCapture relaxed;
  if (allocator_) return take_from_allocator(std::max<size_t>(bytes, 1));
  void* data = nullptr;
  const int status = driver().MemAlloc(&data, std::max<size_t>(bytes, 1));
  if (status == kOutOfMemory) {
    size_t free = 0, total = 0;
    driver().MemGetInfo(&free, &total);
    fail(
        "{} is out of memory: {:.0f} MiB more are needed, and {:.0f} of {:.0f} MiB are free; use smaller shapes, a "
        "narrower precision or fewer contexts",
        info_.id, mebibytes(bytes), mebibytes(free), mebibytes(total));
  }
  check(status, "allocating memory");
  return own(driver().MemFree, data);
}

std::shared_ptr<void> Device::upload(const void* data, size_t bytes) const {
  return uploads_.get({static_cast<const char*>(data), bytes}, [&] {
    std::shared_ptr<void> copy = allocate(bytes);
    const Scope scope(*this);
    const RelaxedCapture relaxed;
    // Pinning the copier's buffers takes longer than a smaller upload would.
    constexpr size_t kFewestStagedBytes = size_t{64} << 20;
    HostCopier copier(*this);
    if (bytes >= kFewestStagedBytes) {
      copier.upload(copy.get(), data, bytes, upload_stream_);
    } else if (bytes > 0) {
      check(driver().MemcpyHtoDAsync(copy.get(), data, bytes, upload_stream_), "uploading weights");
    }
    check(driver().StreamSynchronize(upload_stream_), "uploading weights");
    return copy;
  });
}

}  // namespace camshaft::core::cuda
