#include <algorithm>

#include "api/state.h"
#include "camshaft/tuning.h"

namespace camshaft {

size_t workspace_bytes(const Engine& engine) {
  const auto& plan = engine.impl().compiled->plan;
  size_t most = 0;
  if (!plan) return most;
  for (const core::ProfilePlan& profile_plan : plan->profile_plans) {
    core::for_each_layer(profile_plan, [&](const core::Layer& layer, const core::ReadyLayer& ready) {
      const auto has_elements = [&](size_t buffer) {
        return profile_plan.program.buffers[buffer].elements.eval(profile_plan.tuning) > 0;
      };
      if (std::ranges::all_of(layer.outputs, has_elements))
        most = std::max(most, ready.kernel->workspace_bytes(profile_plan.tuning));
    });
  }
  return most;
}

}  // namespace camshaft
