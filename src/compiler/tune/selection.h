#pragma once

#include "compiler/tune/tuner.h"

namespace camshaft::core {

/// Lets the caller's selector narrow each layer's tactic, after `tune` has ranked them all for it.
void apply_selector(ProfilePlan& profile_plan, size_t profile, const Rankings& rankings, TacticSelector& selector);

}  // namespace camshaft::core
