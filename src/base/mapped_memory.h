#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace camshaft::core {

struct FilePosition {
  std::string path;
  size_t offset = 0;
  uint64_t inode = 0;
};

/// Where `bytes` come from, if they are in a private mapping of a file and none has been written to. That is how
/// PyTorch holds the weights of a safetensors file. It touches none of their pages.
std::optional<FilePosition> file_behind(std::string_view bytes);

}  // namespace camshaft::core
