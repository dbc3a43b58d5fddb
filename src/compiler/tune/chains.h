#pragma once

#include <vector>

#include "runtime/program.h"

namespace camshaft::core {

/// Consecutive layers of a block, offered to the back end as one.
struct Chain {
  size_t block = 0, first = 0, length = 0;
  Layer layer;
};

/// Merges a program's layers.
class ChainMaker {
 public:
  explicit ChainMaker(const Program& program);
  /// Nothing unless each of the layers but the last feeds a later one, and none is a chain already.
  std::optional<Layer> merge(std::span<const Layer> layers) const;

 private:
  struct Traffic {
    size_t reads = 0, writes = 0;
  };

  bool is_chain(std::span<const Layer> layers) const;

  const Program& program_;
  std::vector<Traffic> traffic_;  // By buffer.
};

/// Every run of 2 to `longest` layers that can be merged, and for which `wanted` holds.
/// They are ordered by block, then by where they end.
std::vector<Chain> find_chains(const Program& program, size_t longest,
                               const std::function<bool(const Problem&)>& wanted);

}  // namespace camshaft::core
