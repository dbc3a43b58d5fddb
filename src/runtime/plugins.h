#pragma once

#include "runtime/plan.h"

namespace camshaft::core {

/// The kernel for a problem whose op is `ops::Plugin`, from the factory registered for its type.
std::unique_ptr<Kernel> make_plugin_kernel(const Problem& problem, const Backend& backend);

/// Tells a plan's plugins of the context that owns `queue`. They hear of its end when the result is dropped.
std::vector<std::shared_ptr<void>> attach_plugins(const Plan& plan, const Queue& queue);

/// A plugin's launches go round the queue, so such a block cannot be recorded.
bool has_plugin(const Block& block);

}  // namespace camshaft::core
