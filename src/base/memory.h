#pragma once

#include <cstddef>
#include <memory>

namespace camshaft::core {

/// Zeroed host memory, 256-byte aligned. Large blocks go back to the system when freed. Throws when there is no room.
std::shared_ptr<void> allocate_host(size_t bytes);

}  // namespace camshaft::core
