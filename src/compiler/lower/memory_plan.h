#pragma once

#include "runtime/program.h"

namespace camshaft::core {

/// Gives each temporary a slot, shared with others that are never live at the same time. The sharing holds for every
/// shape; `tuning` only decides which sizes are packed best.
void plan_memory(Program& program, Symbols tuning);

}  // namespace camshaft::core
