#include "triton/responder.h"

namespace camshaft::hosts::triton {

Responder::~Responder() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Responder::send(std::span<Request* const> batch, const Times& times) noexcept {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_.empty(); });
  times_ = times;
  for (Request* request : batch) {
    if (request->is_finished()) continue;
    try {
      waiting_.push_back(std::move(*request));
    } catch (const std::bad_alloc&) {
      request->finish(nullptr, times);
    }
  }
  lock.unlock();
  changed_.notify_all();
}

void Responder::work() {
  std::vector<Request> sending;
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closing_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    sending.swap(waiting_);
    const Times times = times_;
    lock.unlock();
    changed_.notify_all();
    for (Request& request : sending) request.finish(nullptr, times);
    sending.clear();
  }
}

}  // namespace camshaft::hosts::triton
