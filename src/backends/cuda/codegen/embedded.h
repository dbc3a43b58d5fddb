#pragma once

#include <algorithm>
#include <span>
#include <string_view>

namespace camshaft::core::cuda {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

/// Every .cuh and .ptx file, named by its path from src/backends/cuda. The build compiles them in.
std::span<const EmbeddedFile> embedded_files();

/// For a file that is there.
inline std::string_view embedded_text(std::string_view name) {
  const auto files = embedded_files();
  return std::find_if(files.begin(), files.end(), [&](const EmbeddedFile& file) { return file.name == name; })->text;
}

}  // namespace camshaft::core::cuda
