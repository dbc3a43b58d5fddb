#pragma once

#include "compiler/tune/tuner.h"

namespace camshaft::core {

/// A short kernel overlaps its neighbours, so the tactic that wins alone may lose among them. This tries each layer's
/// rivals inside the whole program, and keeps those that make it quicker, in `profile_plan.layers`.
/// It comes after `tune` and `plan_memory`.
void tune_end_to_end(ProfilePlan& profile_plan, const Standings& standings,
                     const std::shared_ptr<const Backend>& backend, const TunerSetup& setup);

}  // namespace camshaft::core
