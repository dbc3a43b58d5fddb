#pragma once

#include "passes/analysis/walk.h"

namespace camshaft::core::passes {

/// Which values cannot hold a negative number, whatever the inputs. Those get all 255 steps of an unsigned byte.
PerValue<bool> never_negative(const Graph& graph);

}  // namespace camshaft::core::passes
