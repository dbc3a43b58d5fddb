#pragma once

#include <memory>

#include "runtime/backend.h"

namespace camshaft::core::reference {

/// Runs each op's own reference loop: slow, plain, and able to do everything.
std::shared_ptr<Backend> make_backend();

}  // namespace camshaft::core::reference
