#include "build/disk_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace camshaft::core {
namespace {

std::string default_folder() {
  if (const char* chosen = std::getenv("CAMSHAFT_CACHE_DIR")) return chosen;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fmt::format("{}/camshaft", caches);
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? fmt::format("{}/.cache/camshaft", home) : "";
}

/// An entry's first line. It covers the key, so a file under the wrong name is a miss too.
std::string seal(const Digest& key, std::string_view value) {
  Hasher hasher;
  hasher.add(key.hex());
  hasher.add(value);
  return fmt::format("camshaft-cache 1 {}\n", hasher.digest().hex());
}

}  // namespace

DiskCache::DiskCache(const std::optional<std::string>& folder, const std::string& kind)
    : folder_(folder ? *folder : default_folder()) {
  if (!folder_.empty()) folder_ += "/" + kind + "/";
}

std::optional<std::string> DiskCache::get(const Digest& key) const {
  const std::string path = folder_ + key.hex();
  if (folder_.empty() || access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    const Blob file = Blob::map(path);
    const size_t header = file.bytes().find('\n') + 1;
    const std::string_view value = file.bytes().substr(header);
    if (file.bytes().substr(0, header) == seal(key, value)) return std::string(value);
  } catch (const Error&) {
    // Unreadable, and so a miss.
  }
  return std::nullopt;
}

void DiskCache::put(const Digest& key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
    AtomicFile file(folder_ + key.hex());
    file.write(seal(key, value).append(value));
    file.commit(false);
  } catch (const Error&) {
    // A read-only or full cache costs only time.
  }
}

}  // namespace camshaft::core
