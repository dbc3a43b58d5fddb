#pragma once

#include "compiler/compile_plan.h"

namespace camshaft::core {

/// The back ends for `options.device`. It logs why "auto" chose the CPU.
Backends open_backends(const LoadOptions& options, Monitor& monitor);

}  // namespace camshaft::core
