#include "compiler/tune/covers.h"

#include <algorithm>

namespace camshaft::core {

Cover cheapest_cover(std::span<const Piece> pieces) {
  // For the first n layers: the least cost, and the piece that such a cover ends with.
  std::vector<std::pair<double, size_t>> best(1);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const double cost = best[pieces[i].first].first + pieces[i].cost;
    if (pieces[i].length == 1) {
      best.emplace_back(cost, i);
    } else if (cost < best.back().first) {
      best.back() = {cost, i};
    }
  }
  Cover cover;
  for (size_t end = best.size() - 1; end > 0; end = pieces[cover.back()].first) cover.push_back(best[end].second);
  std::ranges::reverse(cover);
  return cover;
}

void apply_cover(std::span<const Piece> pieces, const Cover& cover, ProfilePlan& profile_plan, size_t block) {
  std::vector<Layer>& layers = profile_plan.program.blocks[block].layers;
  layers.clear();
  profile_plan.layers[block].clear();
  for (const size_t i : cover) {
    layers.push_back(pieces[i].layer);
    profile_plan.layers[block].push_back(pieces[i].ready);
  }
}

}  // namespace camshaft::core
