#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/error.h"

namespace camshaft {

/// Writes bytes by path, as `Engine::save` does: a kill or a full disk leaves each old file whole. None is replaced
/// until all are written. A pipe or a device is written to as it is.
CAMSHAFT_API void save_files(const std::map<std::string, std::string_view>& contents);

/// The absolute paths of a model's file and, if it is ONNX, of the files that hold its external weights.
CAMSHAFT_API std::vector<std::string> files_of_model(const std::string& path);

/// Throws if a file to be written is among those read, or is written twice, under any name or link.
CAMSHAFT_API void require_separate_files(const std::vector<std::string>& written, const std::vector<std::string>& read);

/// For a tool to call before its work. It also refuses a folder, a path in a missing folder, and an existing file whose
/// suffix is that of a model or of source code.
CAMSHAFT_API void require_output_files(const std::vector<std::string>& written, const std::vector<std::string>& read);

}  // namespace camshaft
