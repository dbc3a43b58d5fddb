// NVRTC, found and loaded on first use.
#pragma once

#include <string>

namespace camshaft::core::cuda {

/// Machine code for `source`, which may include the `embedded_files`. Errors carry the compiler's log.
std::string compile(const std::string& source, int capability);
/// "nvrtc 13.0". Throws, saying what to install, if there is none that suits the capability and the driver.
std::string compiler_name(int capability);

}  // namespace camshaft::core::cuda
