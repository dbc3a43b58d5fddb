#pragma once

#include <map>

#include "compiler/tune/tactic_profiler.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// By problem: its tactics that were found right, the one in use first.
using Standings = std::map<Digest, std::vector<Result>>;

inline bool is_decided(const ReadyLayer& layer) { return layer.fallback || !layer.tactic.implementation.empty(); }

/// Picks a tactic for each layer of `profile_plan.program`, merges the chains that beat their parts, and fills
/// `profile_plan.layers` but for the kernels. A layer that the back end has no tactic for is marked as a fallback.
/// Layers that `profile_plan.layers` has decided already stay as they are.
/// With `thorough`, every shortlisted tactic is checked and listed, and the cost model decides on chains.
Standings tune(ProfilePlan& profile_plan, const TunerSetup& setup, bool thorough = false);

}  // namespace camshaft::core
