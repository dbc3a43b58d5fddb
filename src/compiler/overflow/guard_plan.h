#pragma once

#include "runtime/plan.h"

namespace camshaft::core {

/// Chooses the few tensors whose scans show any overflow that could spoil an answer: the outputs, and what a layer
/// could hide an overflow in. It leaves out those that bounds prove safe, and those whose infinities must reach a later
/// scan. The profile's tactics and memory must have been planned.
OverflowGuard plan_guard(const ProfilePlan& profile_plan);

}  // namespace camshaft::core
