#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "base/numeric.h"

namespace camshaft::core::cpu {

/// A bump allocator over a workspace. Given none, it only counts, so one function can both size a workspace and divide
/// it.
class BumpAllocator {
 public:
  explicit BumpAllocator(void* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <class T = std::byte>
  T* take(int64_t count) {
    const uintptr_t start = base_ + used_;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kGrain);  // NOLINT(bugprone-sizeof-expression)
    return reinterpret_cast<T*>(start);
  }
  size_t used() const { return used_; }

 private:
  /// Two cache lines, which are fetched as a pair.
  static constexpr int64_t kGrain = 128;

  uintptr_t base_;
  size_t used_ = 0;
};

/// Per-thread scratch memory: an equal piece of a workspace for each `slot` that `parallel_for` passes.
class Slots {
 public:
  Slots() = default;
  Slots(BumpAllocator& workspace, int threads, size_t bytes_each)
      : pitch_(round_up(static_cast<int64_t>(bytes_each), 128)), first_(workspace.take(pitch_ * threads)) {}
  /// With room in each for what `cut(allocator)` takes.
  template <std::invocable<BumpAllocator&> Cut>
  Slots(BumpAllocator& workspace, int threads, const Cut& cut) {
    BumpAllocator sizer;
    cut(sizer);
    *this = Slots(workspace, threads, sizer.used());
  }

  std::byte* operator[](int slot) const { return first_ + slot * pitch_; }

 private:
  int64_t pitch_ = 0;
  std::byte* first_ = nullptr;
};

}  // namespace camshaft::core::cpu
