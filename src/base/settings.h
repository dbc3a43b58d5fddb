#pragma once

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace camshaft::core {

/// The bytes that an environment variable gives in MiB.
inline size_t size_setting(const char* variable, double usual_mebibytes) {
  const char* setting = std::getenv(variable);
  const bool is_set = setting != nullptr && *setting != '\0';
  char* end = nullptr;
  const double mebibytes = is_set ? std::strtod(setting, &end) : usual_mebibytes;
  if (is_set && (*end != '\0' || !(mebibytes >= 0)))
    fail("${} is \"{}\", but must be a size in MiB", variable, setting);
  return static_cast<size_t>(std::min(mebibytes, 0x1p40) * (1 << 20));
}

}  // namespace camshaft::core
