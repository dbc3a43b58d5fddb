// ONNX Runtime uploads the feeds, runs a node and downloads the fetches as three steps. A wait after each would leave
// the GPU idle twice. So where one engine is the whole session, a run's steps share a stream and wait once.
#pragma once

#include <atomic>

#include "common/handles.h"

namespace camshaft::hosts::ort {

/// A stream that one thread has for a while. Lanes last as long as the process.
class Lane {
 public:
  struct GiveBack {
    void operator()(Lane* lane) const;
  };
  using Held = std::unique_ptr<Lane, GiveBack>;

  static Held take(int32_t gpu);

  /// Gives this thread's run a lane.
  static void enter(int32_t gpu);
  /// Null outside such a run.
  static Lane* current();
  /// Waits for the run's work. Its later steps, if it has any, each wait for themselves.
  static void leave();
  /// For a node that runs on another thread than its session's run.
  static void wait_for_all();

  int32_t gpu() const { return gpu_; }
  void* handle() const { return camshaft_stream_handle(stream_.get()); }
  /// Whether it has work that nobody has waited for.
  bool is_busy() const { return is_busy_; }

  void enqueue_copy(void* target, const void* source, size_t bytes);
  void wait();
  /// The lane's own work goes on meanwhile.
  void wait_for_default_stream() const;

 private:
  explicit Lane(int32_t gpu);

  int32_t gpu_;
  Owned<CamshaftStream> stream_, default_stream_;
  std::atomic<bool> is_busy_ = false;
};

}  // namespace camshaft::hosts::ort
