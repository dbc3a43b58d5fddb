#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "camshaft/tensor.h"

namespace camshaft::core {

/// Zeroed host memory, 256-byte aligned. Large blocks go back to the system when freed. Throws when there is no room.
std::shared_ptr<void> allocate_host(size_t bytes);
/// The same, for a block of which only scattered parts may ever be written. The rest takes no memory.
std::shared_ptr<void> allocate_sparse(size_t bytes);

/// Of a tensor in host memory.
inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.bytes()};
}

}  // namespace camshaft::core
