// NVRTC, found and loaded on first use.
#pragma once

#include <string>
#include <string_view>

#include "backends/cuda/target.h"

namespace camshaft::core::cuda {

/// Machine code for `source`, which may include the `embedded_files`. Errors carry the compiler's log.
std::string compile(const std::string& source, const Target& target);
/// Completes "The kernels ...". Empty if this machine's driver loads `code`, which `compile` gave on any machine.
std::string why_unloadable(std::string_view code);
/// "nvrtc 13.0". Throws, saying what to install, if there is none that suits the capability and the driver.
std::string compiler_name(const Target& target);

}  // namespace camshaft::core::cuda
