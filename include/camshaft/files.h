#pragma once

#include <map>
#include <string>
#include <string_view>

#include "camshaft/error.h"

namespace camshaft {

/// Writes bytes by path, as `Engine::save` does: a kill or a full disk leaves each old file whole. None is replaced
/// until all are written. A pipe or a device is written to as it is.
CAMSHAFT_API void save_files(const std::map<std::string, std::string_view>& contents);

}  // namespace camshaft
