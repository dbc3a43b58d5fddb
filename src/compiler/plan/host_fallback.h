#pragma once

#include <memory>

#include "runtime/backend.h"

namespace camshaft::core {

/// Makes a host kernel usable on device buffers: it fetches the operands, waits, runs, and sends the results back.
std::unique_ptr<Kernel> host_fallback(std::unique_ptr<Kernel> kernel, const Problem& problem);

}  // namespace camshaft::core
