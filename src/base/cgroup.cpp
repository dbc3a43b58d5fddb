#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <vector>

namespace camshaft::core {
namespace {

long own_quota(const std::string& folder) {
  long quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::max(quota / period, 1L) : 0;
}

/// The process's groups that may limit its CPU time, from lines of "NUMBER:CONTROLLERS:PATH".
std::vector<std::string> own_groups(const std::string& root) {
  std::vector<std::string> groups = {""};
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    const bool limits = controllers.empty() || ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (limits && path.starts_with('/')) groups.push_back(path);
  }
  return groups;
}

}  // namespace

long quota_threads(const std::string& root) {
  long least = 0;
  for (const std::string& mount : {root + "/sys/fs/cgroup", root + "/sys/fs/cgroup/cpu"}) {
    // A container may see its own group at the top, under a path that names it from outside.
    for (std::string path : own_groups(root)) {
      for (;; path.resize(path.rfind('/'))) {
        if (const long quota = own_quota(mount + path); quota > 0) least = least > 0 ? std::min(least, quota) : quota;
        if (path.empty()) break;
      }
    }
  }
  return least;
}

}  // namespace camshaft::core
