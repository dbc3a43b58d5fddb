#pragma once

#include <cstddef>

#include "camshaft/error.h"

namespace camshaft {

/// Gives an engine and its contexts their GPU memory, as `LoadOptions::allocator`. Many threads may call it at once,
/// with the GPU's context current. It is kept until the last of its memory has come back.
class CAMSHAFT_API DeviceAllocator {
 public:
  virtual ~DeviceAllocator() = default;
  /// Memory on "cuda:`gpu`" that is 256-byte aligned and ready for any stream, or null if there is no room.
  virtual void* allocate(int gpu, size_t bytes) = 0;
  /// The GPU has finished with `data`.
  virtual void deallocate(int gpu, void* data) noexcept = 0;
};

}  // namespace camshaft
