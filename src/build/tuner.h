#pragma once

#include <map>
#include <string>

#include "build/kernel_maker.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// What tuning found for one problem.
struct Verdict {
  /// Empty for a chain that no tactic got right.
  std::string tactic;
  double milliseconds = 0;
  /// False when `milliseconds` is the cost model's estimate.
  bool timed = false;
};
using Verdicts = std::map<Digest, Verdict>;

struct TunerSetup {
  const Backend& backend;
  KernelMaker& maker;
  Monitor& monitor;
  const DiskCache& timings;
  /// False decides by the cost model.
  bool timing = true;
};

/// Picks a tactic for each layer of `variant.program`, merges the chains that beat their parts, and fills
/// `variant.layers` but for the kernels. A layer that the back end has no tactic for is marked as a fallback.
/// `verdicts` holds those that a plan brought along, and afterwards those used. Returns how many were not there.
size_t tune(Variant& variant, Verdicts& verdicts, const TunerSetup& setup);

}  // namespace camshaft::core
