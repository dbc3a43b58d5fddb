#include "camshaft/interrupt.h"

#include <ctime>
#include <utility>

namespace camshaft {
namespace {

constexpr std::chrono::milliseconds kInterval(100);

thread_local InterruptScope* innermost = nullptr;

/// The coarse clock is the one that is cheap enough to read between a kernel's tasks.
std::chrono::nanoseconds now() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)), due_(now() + kInterval) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::poll() {
  InterruptScope* scope = innermost;
  if (scope == nullptr || !scope->check_ || now() < scope->due_) return;
  const InterruptScope within_check({});
  scope->check_();
  scope->due_ = now() + kInterval;
}

}  // namespace camshaft
