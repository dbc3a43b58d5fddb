#pragma once

#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// Which values cannot hold a negative number, whatever the inputs. Those can be quantised to uint8.
PerValue<bool> never_negative(const Graph& graph);

}  // namespace camshaft::core::passes
