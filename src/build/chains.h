#pragma once

#include <vector>

#include "runtime/program.h"

namespace camshaft::core {

/// Consecutive layers of a block, offered to the back end as one.
struct Chain {
  size_t block = 0, first = 0, length = 0;
  Layer layer;
};

/// Every run of 2 to `longest` layers in which each but the last feeds a later one, and for which `wanted` holds.
/// They are ordered by block, then by where they end.
std::vector<Chain> find_chains(const Program& program, size_t longest,
                               const std::function<bool(const Problem&)>& wanted);

}  // namespace camshaft::core
