#include "base/mapped_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace camshaft::core {
namespace {

/// Whether each page is the file's own, or has not been read yet. A write leaves an anonymous or swapped page.
bool is_unwritten(uintptr_t begin, uintptr_t end) {
  constexpr uint64_t kPresent = 1ULL << 63;
  constexpr uint64_t kSwapped = 1ULL << 62;
  constexpr uint64_t kOfFile = 1ULL << 61;
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  std::vector<uint64_t> pages((end - 1) / page - begin / page + 1);
  std::ifstream table;
  table.rdbuf()->pubsetbuf(nullptr, 0);  // It can be read only in whole entries.
  table.open("/proc/self/pagemap", std::ios::binary);
  table.seekg(static_cast<std::streamoff>(begin / page * sizeof(uint64_t)));
  table.read(reinterpret_cast<char*>(pages.data()), static_cast<std::streamsize>(pages.size() * sizeof(uint64_t)));
  return table && std::ranges::all_of(pages, [](uint64_t flags) {
           return (flags & kOfFile) != 0 || (flags & (kPresent | kSwapped)) == 0;
         });
}

}  // namespace

std::optional<FilePosition> file_behind(std::string_view bytes) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
    const uintptr_t end = std::strtoull(rest + 1, &rest, 16);
    if (first < begin || first + bytes.size() > end) continue;
    std::string permissions;
    std::string device;
    FilePosition position;
    std::istringstream fields(rest);
    fields >> permissions >> std::hex >> position.offset >> device >> std::dec >> position.inode >> std::ws;
    std::getline(fields, position.path);
    position.offset += first - begin;
    const bool is_private_file = permissions.ends_with('p') && position.path.starts_with('/');
    return is_private_file && is_unwritten(first, first + bytes.size()) ? std::optional(position) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace camshaft::core
