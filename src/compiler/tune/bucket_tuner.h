// Tactics for the far parts of a dynamic range, where those chosen at the tuning shape would be slow.
#pragma once

#include "compiler/tune/tuner.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// At each likely step of the `ShapeBuckets`, the cost model's favourite is timed against the tactic in use, and if it
/// wins and is right, it becomes one of the layer's stand-ins. Beyond those steps, or without timing, the cost model
/// alone decides. Only the layers in `standings` are looked at.
void tune_shape_buckets(ProfilePlan& profile_plan, const Standings& standings, const TunerSetup& setup);

}  // namespace camshaft::core
