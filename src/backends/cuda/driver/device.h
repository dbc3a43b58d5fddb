// One GPU, as a kernel family sees it while making a kernel.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "backends/cuda/target.h"
#include "base/weak_cache.h"
#include "camshaft/allocator.h"
#include "camshaft/device.h"

namespace camshaft::core::cuda {

/// A loaded `extern "C" __global__` function. Copies share it, as do functions loaded from equal code.
struct Function {
  void* handle = nullptr;
  std::shared_ptr<void> module;
};

/// All methods are thread-safe, and none may be called from `Kernel::launch`.
class Device {
 public:
  /// Each is opened once and kept, since making a context again takes a large part of a second.
  /// It uses the thread's current context if that is on this GPU, and else the primary one.
  static const Device& open(int ordinal);
  // These need no context.
  static DeviceInfo describe(int ordinal);
  static std::map<std::string, double> peak_flops(int ordinal);

  /// The same GPU and context, with memory from `allocator`.
  std::shared_ptr<const Device> with_allocator(std::shared_ptr<DeviceAllocator> allocator) const;
  /// The one that `open` gave, which lasts as long as the process.
  const Device& opened() const { return *opened_; }

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }

  /// `code` is one of `KernelRequest::code`. The function may use all the dynamic shared memory that the GPU allows.
  Function function(std::string_view code, const char* name) const;
  /// How many blocks of `function` one multiprocessor holds at once.
  int resident_blocks(const Function& function, int threads, int shared_bytes) const;
  /// How many clusters of `cluster` blocks the whole GPU holds at once.
  int resident_clusters(const Function& function, int threads, int shared_bytes, int cluster) const;

  /// 256-byte aligned, with any contents. Freeing it waits for work in flight.
  std::shared_ptr<void> allocate(size_t bytes) const;
  /// A copy of host memory, such as packed weights, ready for use on any stream. Equal contents share one, so it is
  /// only to be read.
  std::shared_ptr<void> upload(const void* data, size_t bytes) const;

  /// Makes the device's context current, and afterwards restores the thread's own.
  void enter() const;
  static void leave() noexcept;

  /// Gives up a resource of the driver's. It never throws, and is safe while a stream is being captured.
  void release(int (*destroy)(void*), void* handle) const noexcept;
  /// `handle`, to be released by `destroy`.
  std::shared_ptr<void> own(int (*destroy)(void*), void* handle) const;

  class Scope {
   public:
    explicit Scope(const Device& device) { device.enter(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { leave(); }
  };

 private:
  explicit Device(int ordinal);
  Device(const Device& opened, std::shared_ptr<DeviceAllocator> allocator);
  std::shared_ptr<void> take_from_allocator(size_t bytes) const;
  std::shared_ptr<void> module(std::string_view code) const;
  /// False once the caller has destroyed or reset the context. Its handles then dangle, so it asks about an address.
  bool is_alive() const noexcept;

  const Device* opened_ = this;
  int ordinal_;
  std::shared_ptr<DeviceAllocator> allocator_;
  void* context_ = nullptr;
  void* marker_ = nullptr;
  uint64_t marker_id_ = 0;
  void* upload_stream_ = nullptr;
  DeviceInfo info_;
  Target target_;
  mutable WeakCache modules_, uploads_;
};

}  // namespace camshaft::core::cuda
