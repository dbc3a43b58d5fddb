#include <algorithm>

#include "api/state.h"
#include "camshaft/tuning.h"

namespace camshaft {

size_t workspace_bytes(const Engine& engine) {
  const auto& plan = engine.state().compiled->plan;
  size_t most = 0;
  if (!plan) return most;
  for (const auto& variant : plan->variants) {
    for (size_t b = 0; b < variant.layers.size(); ++b) {
      for (size_t i = 0; i < variant.layers[b].size(); ++i) {
        const std::vector<size_t>& outputs = variant.program.blocks[b].layers[i].outputs;
        const auto is_sized = [&](size_t id) { return variant.program.buffers[id].elements.eval(variant.tuning) > 0; };
        if (std::all_of(outputs.begin(), outputs.end(), is_sized))
          most = std::max(most, variant.layers[b][i].kernel->workspace_bytes(variant.tuning));
      }
    }
  }
  return most;
}

}  // namespace camshaft
