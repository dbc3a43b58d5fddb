#pragma once

#include <fmt/core.h>

#include <string>

namespace camshaft::trt {

/// A JSON string, with its quotes.
inline std::string json_text(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool is_plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
  }
  return quoted + '"';
}

}  // namespace camshaft::trt
