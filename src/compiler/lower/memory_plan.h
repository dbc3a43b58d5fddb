#pragma once

#include "runtime/plan.h"

namespace camshaft::core {

/// Gives each temporary a slot, shared with others that are never live at the same time. The sharing holds for every
/// shape; `tuning` only decides which sizes are packed best. With `has_branches`, the device runs independent layers
/// side by side, so their small temporaries are kept apart.
void plan_memory(Program& program, Symbols tuning, bool has_branches = false);
/// As suits the device, at the tuning shape.
void plan_memory_on(const Backend& device, ProfilePlan& profile_plan);

}  // namespace camshaft::core
