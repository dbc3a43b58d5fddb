// GPU memory for ONNX Runtime's tensors, and copies to and from it.
#pragma once

#include <mutex>
#include <unordered_map>

#include "onnxruntime/runtime.h"

namespace camshaft::hosts::ort {

/// After the work on `stream`, if that is given. `gpu` is one that either address is on, if there is any.
void copy_and_wait(int32_t gpu, void* target, const void* source, size_t bytes, void* stream);

/// ONNX Runtime allocates for every run, and the driver is slow at that. So freed memory is kept for the next run, up
/// to as much again as was ever in use.
class Allocator : public OrtAllocator {
 public:
  /// `info` outlives it.
  explicit Allocator(const OrtMemoryInfo* info);

 private:
  struct Block {
    Owned<CamshaftBuffer> memory;
    size_t bytes = 0;
  };

  void* allocate(size_t bytes);
  void deallocate(void* data);
  Owned<CamshaftBuffer> ask_driver(size_t bytes);
  void drop_idle();

  const OrtMemoryInfo* info_;
  std::mutex mutex_;
  std::unordered_map<void*, Block> in_use_;
  std::unordered_map<size_t, std::vector<Block>> idle_;
  size_t bytes_in_use_ = 0, most_in_use_ = 0, idle_bytes_ = 0;
};

/// ONNX Runtime releases it.
OrtDataTransferImpl* new_data_transfer();

}  // namespace camshaft::hosts::ort
