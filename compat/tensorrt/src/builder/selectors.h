// The three things that narrow the tuner's choice: the caller's selector, a workspace limit and an edited timing cache.
#pragma once

#include "camshaft/tuning.h"
#include "support/common.h"

namespace camshaft::trt {

/// Null if nothing narrows it. With a limit, each layer gets a tactic within it, or else the one that needs least.
std::shared_ptr<TacticSelector> tactic_selector(const IBuilderConfig& config, const Reporter& reporter,
                                                std::optional<size_t> workspace_limit = {});

}  // namespace camshaft::trt
