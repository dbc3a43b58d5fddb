#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>

#include "camshaft/error.h"

namespace camshaft::core::test {

/// Expects `action` to throw an `Error` whose message holds each of `parts`.
inline void expect_error(const std::function<void()>& action, std::initializer_list<std::string> parts) {
  try {
    action();
    ADD_FAILURE() << "no error was thrown";
  } catch (const Error& error) {
    for (const std::string& part : parts) {
      EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << '"' << error.what() << "\" lacks " << part;
    }
  }
}

}  // namespace camshaft::core::test
