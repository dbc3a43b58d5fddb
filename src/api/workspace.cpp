#include <algorithm>

#include "api/state.h"
#include "camshaft/tuning.h"

namespace camshaft {

size_t workspace_bytes(const Engine& engine) {
  const auto& plan = engine.state().compiled->plan;
  size_t most = 0;
  if (!plan) return most;
  for (const auto& profile_plan : plan->profile_plans) {
    for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
      for (size_t i = 0; i < profile_plan.layers[b].size(); ++i) {
        const std::vector<size_t>& outputs = profile_plan.program.blocks[b].layers[i].outputs;
        const auto is_sized = [&](size_t id) {
          return profile_plan.program.buffers[id].elements.eval(profile_plan.tuning) > 0;
        };
        if (std::all_of(outputs.begin(), outputs.end(), is_sized))
          most = std::max(most, profile_plan.layers[b][i].kernel->workspace_bytes(profile_plan.tuning));
      }
    }
  }
  return most;
}

}  // namespace camshaft
