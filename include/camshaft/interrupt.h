#pragma once

#include <chrono>
#include <functional>

#include "camshaft/error.h"

namespace camshaft {

/// While it lives, builds and runs on this thread call `check` about ten times a second, and what that throws leaves
/// the call. A run so stopped has no results, and its context still works. Work already on a GPU runs to its end.
class CAMSHAFT_API InterruptScope {
 public:
  /// Scopes nest, and the innermost counts. An empty `check` turns interruption off.
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Calls this thread's `check` if it is due. It costs a few nanoseconds otherwise, and a slow plugin may call it too.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptScope* outer_;
  std::chrono::nanoseconds due_;
};

}  // namespace camshaft
