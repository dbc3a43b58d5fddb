#pragma once

#include "compiler/tune/tuner.h"

namespace camshaft::core {

/// A short GPU kernel overlaps its neighbours, so the tactic that wins alone may lose inside the model. This tries each
/// layer's runners-up while timing the whole program, and keeps those that make it quicker.
/// It comes after `tune` and `plan_memory`.
void tune_end_to_end(ProfilePlan& profile_plan, const Rankings& rankings, const std::shared_ptr<const Backend>& backend,
                     const TunerSetup& setup);

}  // namespace camshaft::core
