// Picks a tactic for each layer at the tuning shape, and decides which runs of layers become one chain.
#pragma once

#include "compiler/tune/end_to_end.h"

namespace camshaft::core {

/// False for a layer that has yet to be tuned.
inline bool is_decided(const ReadyLayer& layer) { return layer.fallback || !layer.tactic.implementation.empty(); }

/// Fills in `profile_plan.layers` but for the kernels, and replaces layers of its program by the chains that beat them.
/// Layers that are decided already stay as they are. One that the back end has no tactic for becomes a fallback.
///
/// `for_selector` prepares for a caller's `TacticSelector`: every candidate is checked and ranked, and the cost model
/// decides on chains, so that each build shows the selector the same layers.
Rankings tune(ProfilePlan& profile_plan, const TunerSetup& setup, bool for_selector = false);

}  // namespace camshaft::core
