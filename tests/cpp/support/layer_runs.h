// Runs one layer on given buffers: with a kernel under test, or with the reference.
#pragma once

#include <map>
#include <mutex>

#include "runtime/backend.h"
#include "runtime/program.h"

namespace camshaft::core::test {

/// Every buffer's bytes, on the host.
using Memories = std::map<size_t, Tensor>;

/// Bytes that are NaN in every floating-point type.
Tensor poison(size_t bytes);

/// Runs one layer on the contents of `before`, between guard bytes, and returns what its output buffers then hold.
Memories run_layer(const Backend& backend, const Kernel& kernel, const Layer& layer, const Memories& before,
                   Symbols symbols);

/// The reference's results. It remembers them, since back ends mostly lower a case alike. Threads may share it.
class Oracle {
 public:
  /// Every buffer after `layer`.
  Memories after(const Program& program, const Layer& layer, Memories memories, Symbols symbols);

 private:
  std::mutex mutex_;
  std::map<Digest, Memories> known_;
};

}  // namespace camshaft::core::test
