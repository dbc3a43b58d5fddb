#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>

#include "camshaft/error.h"

namespace camshaft::core {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error` with a formatted message.
template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(format, fmt::make_format_args(arguments...));
}

/// "[1,3,224,224]".
std::string to_string(std::span<const int64_t> values);
std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

}  // namespace camshaft::core
