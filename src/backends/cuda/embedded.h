#pragma once

#include <span>

namespace camshaft::core::cuda {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

/// The files of kernels/, which the build compiles in.
std::span<const EmbeddedFile> embedded_files();

}  // namespace camshaft::core::cuda
