#pragma once

#include <string>

namespace camshaft::core {

/// Whole CPUs under the tightest quota of this process's cgroup and those above it, in version 2 or 1. Zero if there is
/// none. `root` is the folder that holds proc and sys.
long quota_threads(const std::string& root);

}  // namespace camshaft::core
