#include "compiler/monitor.h"

#include <fmt/core.h>

#include <algorithm>

namespace camshaft::core {

void Monitor::log(Severity severity, std::string_view message) {
  if (severity == Severity::warning) {
    if (std::find(notes_.begin(), notes_.end(), message) != notes_.end()) return;
    notes_.emplace_back(message);
    if (!log_) fmt::print(stderr, "camshaft: warning: {}\n", message);
  }
  if (log_) log_(severity, message);
}

void Monitor::note(const std::string& message) { log(Severity::info, notes_.emplace_back(message)); }

void Monitor::tick(std::string_view phase, size_t done, size_t total) const {
  if (progress_ && !progress_({phase, done, total})) throw Cancelled("the build was cancelled");
}

}  // namespace camshaft::core
