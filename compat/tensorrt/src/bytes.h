// The encoding of what the facade adds to a plan.
#pragma once

#include <cstring>

#include "common.h"

namespace camshaft::trt {

struct Writer {
  std::string bytes;

  template <class Number>
  void number(Number value) {
    const auto wide = static_cast<int64_t>(value);
    bytes.append(reinterpret_cast<const char*>(&wide), sizeof wide);
  }
  void text(std::string_view value) { number(value.size()), bytes.append(value); }
  void numbers(const Ints& values) {
    number(values.size());
    for (const int64_t value : values) number(value);
  }
};

/// Throws rather than read past the end.
struct Reader {
  std::string_view rest;

  std::string_view take(size_t size) {
    if (size > rest.size()) fail("the plan is damaged; build it again");
    const std::string_view part = rest.substr(0, size);
    rest.remove_prefix(size);
    return part;
  }
  template <class Number = int64_t>
  Number number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return static_cast<Number>(value);
  }
  std::string text() { return std::string(take(number())); }
  Ints numbers() {
    Ints values;
    for (int64_t left = number(); left > 0; --left) values.push_back(number());
    return values;
  }
};

}  // namespace camshaft::trt
