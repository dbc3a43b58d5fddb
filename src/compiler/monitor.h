#pragma once

#include <string>
#include <vector>

#include "camshaft/options.h"

namespace camshaft::core {

/// Tells the caller how a build is going, and keeps its warnings.
class Monitor {
 public:
  explicit Monitor(const LoadOptions& options) : log_(options.log), progress_(options.progress) {}

  void log(Severity severity, std::string_view message);
  /// Information that the engine keeps, as it does warnings.
  void note(const std::string& message);
  /// Throws `Cancelled` if the caller says so.
  void tick(std::string_view phase, size_t done, size_t total) const;
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  LogCallback log_;
  ProgressCallback progress_;
  std::vector<std::string> notes_;
};

}  // namespace camshaft::core
