#pragma once

#include <optional>
#include <string>

#include "base/hash.h"

namespace camshaft::core {

/// Checksummed entries, one to a file and published by rename, so builds can share the folder.
/// It never fails: a damaged entry is a miss, and one that cannot be written is dropped.
class DiskCache {
 public:
  /// `folder` is as in `LoadOptions::cache_dir`. `kind` names the sub-folder.
  DiskCache(const std::optional<std::string>& folder, const std::string& kind);

  std::optional<std::string> get(const Digest& key) const;
  void put(const Digest& key, std::string_view value) const;

 private:
  std::string folder_;  // Empty when there is no cache.
};

}  // namespace camshaft::core
