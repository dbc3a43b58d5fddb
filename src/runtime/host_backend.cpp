#include "runtime/host_backend.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "base/memory.h"

namespace camshaft::core {
namespace {

double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void HostQueue::copy(void* target, const void* source, size_t bytes, Direction /*direction*/) {
  if (bytes > 0) std::memmove(target, source, bytes);
}

void HostQueue::densify(void* target, const TensorView& source) {
  std::array<int64_t, kMaxRank> dense = {};
  int64_t stride = 1;
  for (size_t i = source.shape.size(); i-- > 0; stride *= source.shape[i]) dense.at(i) = stride;
  copy_strided(source.shape, size_of(source.dtype), source.data,
               source.strides.empty() ? std::span<const int64_t>(dense) : source.strides, target, dense);
}

void HostQueue::start_timer() { started_ = now_ms(); }
double HostQueue::stop_timer() { return now_ms() - started_; }

double HostQueue::measure(const Call& call) {
  constexpr double kEnoughMs = 4;
  constexpr double kLongMs = 100;
  double best = 0;
  double spent = 0;
  for (int run = 0; run < 50 && spent < kLongMs && (run < 3 || spent < kEnoughMs); ++run) {
    start_timer();
    call.kernel->launch(call.launch);
    const double elapsed = stop_timer();
    best = run == 0 ? elapsed : std::min(best, elapsed);
    spent += elapsed;
  }
  return best;
}

std::shared_ptr<void> HostBackend::allocate(size_t bytes) const { return allocate_host(bytes); }

}  // namespace camshaft::core
