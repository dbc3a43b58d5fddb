// Tactics for the far parts of a dynamic range, where those chosen at the tuning shape would be slow.
#pragma once

#include "compiler/tune/tuner.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// Fills in the `bucket_tactics` of the layers in `rankings`, going outwards through the `ShapeBuckets`.
///
/// In each likely bucket, the tactic with the lowest estimate is timed against the one that the layer would use there,
/// and takes over if it wins and is right. In the other buckets, or without timing, the cost model alone decides.
void tune_shape_buckets(ProfilePlan& profile_plan, const Rankings& rankings, const TunerSetup& setup);

}  // namespace camshaft::core
