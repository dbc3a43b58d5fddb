#include "compiler/plan/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace camshaft::core {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "camshaft-cache 1 ";
constexpr uint32_t kDefaultMegabytes = 1000;

uint64_t size_limit() {
  const char* chosen = std::getenv("CAMSHAFT_CACHE_MB");
  const std::string_view text = chosen != nullptr ? chosen : "";
  uint32_t megabytes = kDefaultMegabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    fail("CAMSHAFT_CACHE_MB is \"{}\", but must be a whole number of megabytes", text);
  }
  return megabytes * uint64_t{1'000'000};
}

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
  return fmt::format("{}{}\n", kMagic, hasher.digest().hex());
}

struct Entry {
  fs::path path;
  std::pair<time_t, long> last_used;
  uint64_t bytes;
};

/// The plain files that are named as entries are, with the space that each takes on the disk.
std::vector<Entry> list_entries(const fs::path& root) {
  constexpr uint64_t kBlock = 512;
  const size_t name_length = Digest().hex().size();
  std::vector<Entry> entries;
  for (const char* kind : {"kernels", "timings"}) {
    std::error_code error;
    for (fs::directory_iterator file(root / kind, error); !error && file != end(file); file.increment(error)) {
      const std::string name = file->path().filename();
      if (name.size() != name_length || name.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
      struct stat status = {};
      if (lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      const uint64_t bytes = std::max<uint64_t>(status.st_size, status.st_blocks * kBlock);
      entries.push_back({file->path(), {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, bytes});
    }
  }
  return entries;
}

uint64_t total_bytes(const std::vector<Entry>& entries) {
  uint64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  return total;
}

bool is_foreign(const Entry& entry) {
  std::string start(kMagic.size(), '\0');
  std::ifstream(entry.path, std::ios::binary).read(start.data(), std::ssize(start));
  return start != kMagic;
}

void trim(const fs::path& root, uint64_t most_bytes) {
  std::vector<Entry> entries = list_entries(root);
  if (total_bytes(entries) <= most_bytes) return;
  std::erase_if(entries, is_foreign);
  uint64_t total = total_bytes(entries);
  if (total <= most_bytes) return;
  std::ranges::sort(entries, {}, &Entry::last_used);
  // A tenth is left free, so that a full cache is not opened file by file after every build.
  for (auto entry = entries.begin(); total > most_bytes / 10 * 9; ++entry) {
    unlink(entry->path.c_str());
    total -= entry->bytes;
  }
}

}  // namespace

DiskCache::DiskCache(const std::optional<std::string>& folder, const std::string& kind)
    : root_(folder ? *folder : default_folder()), most_bytes_(size_limit()) {
  if (!root_.empty()) folder_ = root_ + "/" + kind + "/";
}

DiskCache::~DiskCache() {
  try {
    if (has_grown_) trim(root_, most_bytes_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next build trims it.
  }
}

std::optional<std::string> DiskCache::get(const Digest& key) const {
  const std::string path = folder_ + key.hex();
  if (folder_.empty() || access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    const Blob file = Blob::map(path);
    const size_t header = file.bytes().find('\n') + 1;
    const std::string_view value = file.bytes().substr(header);
    if (file.bytes().substr(0, header) != seal(key, value)) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Marks it as used: file systems seldom keep access times.
    return std::string(value);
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
    has_grown_ = true;
  } catch (const Error&) {
    // A read-only or full cache costs only time.
  }
}

}  // namespace camshaft::core
