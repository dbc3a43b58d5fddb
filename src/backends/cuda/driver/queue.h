#pragma once

#include <array>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/host_copier.h"
#include "backends/cuda/driver/launch.h"
#include "backends/cuda/driver/overflow_scanner.h"
#include "runtime/stream_queue.h"

namespace camshaft::core::cuda {

/// Takes the functions that kernels enqueue, in place of the stream.
class LaunchSink {
 public:
  virtual ~LaunchSink() = default;
  virtual void add(const KernelNode& node, bool is_cooperative) = 0;
  virtual ByteRange next_weights() const = 0;
};

/// A kernel that sends work to the queue's stream by itself. Recordings call it at each replay, since only capturing
/// the stream could put it in a graph, and a capture makes other threads' synchronising calls fail.
class DirectKernel : public Kernel {};

class GpuQueue final : public StreamQueue {
 public:
  explicit GpuQueue(const Device& device);

  void begin(std::optional<void*> stream) override;
  void end() noexcept override;
  void* stream() const override { return stream_; }
  bool capturing() const override { return capturing_; }
  void copy(void* target, const void* source, size_t bytes, Direction direction) override;
  void densify(void* target, const TensorView& source) override;
  void scan(const ScanOrder& order) override;
  ScanLog* scan_log() override { return scanner_ ? &scanner_->log() : nullptr; }
  void synchronize() override;
  Fault* fault() override { return static_cast<Fault*>(fault_.get()); }
  std::unique_ptr<Recording> record(std::span<const Call> calls) override;
  void start_timer() override;
  double stop_timer() override;
  double measure(const Call& call) override;

  const Device& device() const { return device_; }
  void launch(const KernelNode& node, bool is_cooperative = false);
  void launch_graph(Handle graph);
  /// Sends what `call` enqueues to `sink`.
  void divert(const Call& call, LaunchSink& sink);
  const LaunchSink* sink() const { return sink_; }

  /// Joins the stretch that is open, or else makes one on the queue's own stream.
  class Stretch {
   public:
    explicit Stretch(GpuQueue& queue) : queue_(queue) { queue.begin(std::nullopt); }
    Stretch(const Stretch&) = delete;
    Stretch& operator=(const Stretch&) = delete;
    ~Stretch() { queue_.end(); }

   private:
    GpuQueue& queue_;
  };

 private:
  void order_after_earlier_work();
  /// The median milliseconds of `runs` calls of `work`.
  template <class Work>
  double time(size_t runs, const Work& work);

  const Device& device_;
  std::shared_ptr<void> own_stream_, fault_;
  /// Marks the end of the last stretch, whose stream the caller may since have destroyed.
  std::shared_ptr<void> last_work_;
  std::array<std::shared_ptr<void>, 4> clocks_;
  HostCopier copier_;
  Function densify_;
  std::unique_ptr<OverflowScanner> scanner_;

  Handle stream_ = nullptr;
  std::optional<unsigned long long> last_stream_id_;
  bool last_was_own_ = false, capturing_ = false;
  int depth_ = 0;
  LaunchSink* sink_ = nullptr;
};

}  // namespace camshaft::core::cuda
