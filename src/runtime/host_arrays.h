// The host's side of a GPU run on host arrays, where it could take longer than the kernels.
#pragma once

#include <mutex>
#include <vector>

#include "base/numeric.h"

namespace camshaft::core {

/// Makes a dense copy of a strided host array, on several threads if it is large.
void densify_on_threads(void* target, const TensorView& source);

/// Makes results in the memory of those that the caller has dropped, since fresh pages cost more than filling them
/// does.
class ResultRecycler {
 public:
  /// It keeps at most `count` idle blocks.
  explicit ResultRecycler(size_t count) : idle_(std::make_shared<Idle>()) { idle_->most = count; }

  /// With any contents. It may outlive the recycler, and be dropped on any thread.
  Tensor allocate(DType dtype, Ints shape);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };
  struct Idle {
    std::mutex mutex;
    size_t most = 0;
    /// The oldest first.
    std::vector<Block> blocks;
  };

  Block take(size_t bytes);

  std::shared_ptr<Idle> idle_;
};

}  // namespace camshaft::core
