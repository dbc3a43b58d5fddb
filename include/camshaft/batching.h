#pragma once

#include <string>

#include "camshaft/engine.h"

namespace camshaft {

/// Empty where the engine's graph proves that requests can be joined along the first axis of every input, and the
/// outputs split along theirs, with each getting what it would alone, up to rounding. Otherwise it names what stands in
/// the way. The proof is for requests that are not empty, whose inputs each have the same number of rows, and whose
/// other sizes agree. One request's bad index or overflow still fails the joined run, so then run them one by one.
CAMSHAFT_API std::string why_not_batchable(const Engine& engine);

}  // namespace camshaft
