#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "arrays.h"
#include "camshaft/engine.h"

namespace camshaft::python {

/// GPU memory for one context's results. Freeing such memory waits for the device, so dropping a result only hands it
/// back here. What was used on one stream alone serves later runs on that stream, which are ordered after every use.
/// The rest is freed when the context next waits anyway. Results may be dropped on any thread.
class ResultPool : public std::enable_shared_from_this<ResultPool> {
 public:
  explicit ResultPool(Engine engine) : engine_(std::move(engine)) {}

  /// For a run on `stream`, or else for one that waits, whose result may go to any stream.
  DeviceArray allocate(DType dtype, const std::vector<int64_t>& shape, std::optional<Stream> stream);
  /// Frees what cannot be reused, and the rest if there is much of it. It may wait for the device.
  void trim();

 private:
  struct Block {
    Tensor memory;
    Stream stream = 0;
  };

  Tensor take(size_t bytes, std::optional<Stream> stream);
  void give_back(Block block, bool is_shared);

  Engine engine_;
  std::mutex mutex_;
  std::vector<Block> idle_, retired_;
  size_t retired_bytes_ = 0;
};

}  // namespace camshaft::python
