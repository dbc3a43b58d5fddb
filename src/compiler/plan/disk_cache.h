#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/hash.h"

namespace camshaft::core {

/// Checksummed entries, one to a file and published by rename, so builds can share the folder.
/// A damaged entry is a miss, and one that cannot be written is dropped.
class DiskCache {
 public:
  /// `folder` is as in `LoadOptions::cache_dir`. `kind` names the sub-folder: "kernels" or "timings".
  DiskCache(const std::optional<std::string>& folder, const std::string& kind);
  /// If it has added entries, it brings the folder back within $CAMSHAFT_CACHE_MB, least recently used out first.
  ~DiskCache();

  std::optional<std::string> get(const Digest& key) const;
  void put(const Digest& key, std::string_view value) const;

 private:
  std::string root_, folder_;  // Empty when there is no cache.
  uint64_t most_bytes_;
  mutable std::atomic<bool> has_grown_ = false;
};

}  // namespace camshaft::core
