#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "triton/request.h"

namespace camshaft::hosts::triton {

/// Sends an instance's answers on a thread of its own. Triton takes about 10 us over each, so sending a batch can take
/// longer than running it did.
class Responder {
 public:
  Responder() : thread_([this] { work(); }) {}
  /// It first sends all that it holds.
  ~Responder();

  /// Takes the requests that are not finished, whose outputs are all in place. It waits while it is a batch behind.
  void send(std::span<Request* const> batch, const Times& times) noexcept;

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Request> waiting_;
  Times times_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace camshaft::hosts::triton
