// Finding NVIDIA's libraries at run time.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>
#include <vector>

namespace camshaft::core::cuda {

/// Empty if the variable is not set.
std::string environment(const char* name);
/// Patterns for the folders of pip's NVIDIA wheels, and then of CUDA toolkits.
std::vector<std::filesystem::path> nvidia_folders();
/// The files that a shell pattern matches, in sorted order.
std::vector<std::string> matching_files(const std::filesystem::path& pattern);

/// Points `function` at a symbol of a library from `dlopen`, and says whether it is there.
template <class Pointer>
bool find_symbol(void* library, const char* name, Pointer& function) {
  function = reinterpret_cast<Pointer>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace camshaft::core::cuda
