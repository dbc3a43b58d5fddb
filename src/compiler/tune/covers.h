// A block's layers can be run singly or as chains. One way to run them all is a cover.
#pragma once

#include <span>

#include "runtime/plan.h"

namespace camshaft::core {

/// A layer or a chain, with its best tactic.
struct Piece {
  /// Among the block's single layers.
  size_t first = 0, length = 1;
  Layer layer;
  ReadyLayer ready;
  /// What it adds to the block. Only the difference between a chain and its layers matters.
  double cost = 0;
};

/// Positions among the pieces, in running order.
using Cover = std::vector<size_t>;

/// The cover whose costs add up to the least. `pieces` are ordered by where they end, and each single layer comes
/// before the chains that end with it.
Cover cheapest_cover(std::span<const Piece> pieces);
/// Makes those pieces the block's layers.
void apply_cover(std::span<const Piece> pieces, const Cover& cover, ProfilePlan& profile_plan, size_t block);

}  // namespace camshaft::core
