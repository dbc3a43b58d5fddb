#pragma once

#include "runtime/plan.h"

namespace camshaft::core {

/// Chooses the few tensors whose scans show any overflow that could spoil an answer: the outputs, and what a layer
/// could hide an overflow in. It leaves out those that bounds prove safe, and those whose infinities must reach a later
/// scan. The profile's tactics and memory must have been planned.
/// For a GPU it may give some tensors memory of their own, to save launches.
OverflowGuard plan_guard(ProfilePlan& profile_plan, const Backend& backend);

/// As `Plan::tolerant_checkpoints`. Each of `layers` is kept from overflowing by a limit on its finite inputs, so that
/// no scan need look for infinities in its result.
std::vector<Checkpoint> plan_tolerant_checkpoints(const ProfilePlan& profile_plan, const LayerSet& layers);

}  // namespace camshaft::core
