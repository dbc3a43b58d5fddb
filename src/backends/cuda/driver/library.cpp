#include "backends/cuda/driver/library.h"

#include <glob.h>

#include <cstdlib>

namespace camshaft::core::cuda {
namespace {

namespace fs = std::filesystem;

/// Patterns for the folders in which pip may have put NVIDIA's wheels: beside this library, or in an environment.
std::vector<fs::path> python_package_folders() {
  std::vector<fs::path> folders;
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&python_package_folders), &self) != 0) {
    for (fs::path folder = self.dli_fname; folder.has_relative_path(); folder = folder.parent_path()) {
      if (folder.filename().string().ends_with("-packages")) folders.push_back(folder);
    }
  }
  std::error_code ignored;
  const std::string interpreter_prefix = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  for (const std::string& prefix : {environment("VIRTUAL_ENV"), environment("CONDA_PREFIX"), interpreter_prefix}) {
    if (!prefix.empty()) folders.push_back(fs::path(prefix) / "lib/python3*/*-packages");
  }
  return folders;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<fs::path> nvidia_folders() {
  std::vector<fs::path> folders;
  for (const fs::path& packages : python_package_folders()) folders.push_back(packages / "nvidia/cu*/lib");
  for (const std::string& root : {environment("CUDA_HOME"), environment("CUDA_PATH"), environment("CONDA_PREFIX"),
                                  std::string("/usr/local/cuda*"), std::string("/opt/cuda")}) {
    if (!root.empty()) folders.push_back(fs::path(root) / "lib*");
  }
  return folders;
}

std::vector<std::string> matching_files(const fs::path& pattern) {
  glob_t found = {};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace camshaft::core::cuda
