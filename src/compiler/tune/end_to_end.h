#pragma once

#include <map>

#include "compiler/tune/covers.h"
#include "compiler/tune/tactic_profiler.h"

namespace camshaft::core {

/// By the digest of each problem that was tuned.
using Rankings = std::map<Digest, Ranking>;

/// A short GPU kernel overlaps its neighbours, so what wins alone may lose inside the model. This times the whole of a
/// short program with each layer's runners-up, and with the other choice for each chain that narrowly won or lost. It
/// keeps what is quicker. The program has the cheapest cover of `pieces`.
void tune_end_to_end(ProfilePlan& profile_plan, std::vector<Piece> pieces, const Rankings& rankings,
                     const TunerSetup& setup);

}  // namespace camshaft::core
