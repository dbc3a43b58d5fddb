#pragma once

#include "runtime/problem.h"

namespace camshaft::core {

/// Equal for problems that differ only in their 8-bit scales and zero points. Each has a kernel of its own, but timing
/// one of them serves for all that have the same tactics.
Digest timing_key(const Problem& problem);

}  // namespace camshaft::core
