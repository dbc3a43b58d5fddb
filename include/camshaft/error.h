#pragma once

#include <stdexcept>

#define CAMSHAFT_API __attribute__((visibility("default")))

namespace camshaft {

/// Every failure. The message gives the node or file, the rule, the actual values and the remedy.
class CAMSHAFT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A progress callback asked for the build to stop.
class CAMSHAFT_API Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace camshaft
