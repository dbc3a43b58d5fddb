#pragma once

#include "camshaft/options.h"
#include "compiler/plan/disk_cache.h"

namespace camshaft::core {

/// What earlier builds measured: in the caller's `TimingCache`, if any, and in the cache folder.
class TimingStore {
 public:
  explicit TimingStore(const LoadOptions& options) : own_(options.timing_cache), disk_(options.cache_dir, "timings") {}

  std::optional<std::string> get(const Digest& key) const;
  void put(const Digest& key, const std::string& value) const;

 private:
  std::shared_ptr<TimingCache> own_;
  DiskCache disk_;
};

}  // namespace camshaft::core
