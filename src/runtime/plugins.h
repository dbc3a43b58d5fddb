#pragma once

#include "runtime/backend.h"
#include "runtime/program.h"

namespace camshaft::core {

/// The kernel for a problem whose op is `ops::Plugin`, from the factory registered for its type.
std::unique_ptr<Kernel> make_plugin_kernel(const Problem& problem, const Backend& backend);

/// A plugin's launches go round the queue, so such a block cannot be recorded.
bool has_plugin(const Block& block);

}  // namespace camshaft::core
