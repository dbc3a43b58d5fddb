#pragma once

#include "compiler/tune/tuner.h"

namespace camshaft::core {

/// Lets the caller's selector narrow each layer's tactic, after a thorough `tune`.
void apply_selector(ProfilePlan& profile_plan, size_t profile, const Standings& standings, TacticSelector& selector);

}  // namespace camshaft::core
