// The test programs' half of scripts/diff_kernels.py.
#pragma once

#include <filesystem>

#include "support/harness.h"

namespace camshaft::core::test {

/// Writes the CUDA source of every tactic of every layer and chain of the case, for several GPU generations, and the
/// headers that those sources include. It compiles nothing.
void write_kernel_sources(const Case& test_case, const std::filesystem::path& folder);

}  // namespace camshaft::core::test
