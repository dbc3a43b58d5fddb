#include "backends/cuda/driver/queue.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/codegen/embedded.h"
#include "backends/cuda/driver/event.h"
#include "backends/cuda/driver/recording.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr unsigned kBlockingStream = 0;

/// The driver copies ordinary memory before it returns, but reads pinned memory only when the stream gets there.
bool is_pinned(const void* host) {
  constexpr int kMemoryType = 2;
  unsigned type = 0;
  void* const answer = &type;
  return driver().PointerGetAttributes(1, &kMemoryType, &answer, host) == 0 && type != 0;
}

double elapsed(const std::shared_ptr<void>& start, const std::shared_ptr<void>& stop) {
  float milliseconds = 0;
  check(driver().EventSynchronize(stop.get()), "running kernels");
  check(driver().EventElapsedTime(&milliseconds, start.get(), stop.get()), "reading the clock");
  return milliseconds;
}

/// The parameter of driver/densify.ptx.
struct DensifyArguments {
  void* target;
  const void* source;
  int64_t count, width, rank;
  struct {
    int64_t size, byte_stride;
  } axes[kMaxRank];  // Innermost first.
};

}  // namespace

GpuQueue::GpuQueue(const Device& device) : device_(device), copier_(device) {
  const Driver& cu = driver();
  const Device::Scope scope(device);
  const RelaxedCapture relaxed;
  void* made = nullptr;
  check(cu.StreamCreate(&made, kBlockingStream), "making a stream");
  own_stream_ = device.own(cu.StreamDestroy, made);
  check(cu.MemHostAlloc(&made, sizeof(Fault), kMappedEverywhere), "allocating pinned memory");
  fault_ = device.own(cu.MemFreeHost, new (made) Fault);
  last_work_ = make_event(device, kUntimedEvent);
  for (auto& clock : clocks_) clock = make_event(device, kTimedEvent);
}

void GpuQueue::begin(std::optional<void*> stream) {
  if (depth_ == 0) {
    device_.enter();
    stream_ = stream.value_or(own_stream_.get());
    try {
      order_after_earlier_work();
    } catch (...) {
      Device::leave();
      throw;
    }
  }
  ++depth_;
}

void GpuQueue::order_after_earlier_work() {
  const Driver& cu = driver();
  const bool own = stream_ == own_stream_.get();
  if (own && last_was_own_) return;
  int capture = 0;
  check(cu.StreamIsCapturing(stream_, &capture), "using the given stream");
  if (capture != 0) {
    // A captured stream cannot wait for work outside the capture, so the host does.
    const RelaxedCapture relaxed;
    check(last_was_own_ ? cu.StreamSynchronize(own_stream_.get()) : cu.EventSynchronize(last_work_.get()),
          "running kernels");
    capturing_ = true;
    return;
  }
  unsigned long long id = 0;
  check(cu.StreamGetId(stream_, &id), "using the given stream");
  if (last_stream_id_ && id != *last_stream_id_) {
    if (last_was_own_) check(cu.EventRecord(last_work_.get(), own_stream_.get()), "changing streams");
    check(cu.StreamWaitEvent(stream_, last_work_.get(), 0), "changing streams");
  }
  last_stream_id_ = id;
  last_was_own_ = own;
}

void GpuQueue::end() noexcept {
  if (--depth_ > 0) return;
  if (!capturing_ && !last_was_own_) driver().EventRecord(last_work_.get(), stream_);
  capturing_ = false;
  Device::leave();
}

void GpuQueue::copy(void* target, const void* source, size_t bytes, Direction direction) {
  if (sink_ != nullptr) fail("a copy cannot be recorded");
  if (bytes == 0) return;
  const Driver& cu = driver();
  const Stretch stretch(*this);
  const auto is_staged = [&](const void* host) {
    return bytes >= HostCopier::kFewestBytes && !capturing_ && !is_pinned(host);
  };
  if (direction == Direction::on_device) {
    check(cu.MemcpyDtoDAsync(target, source, bytes, stream_), "copying on the GPU");
  } else if (direction == Direction::to_host) {
    if (is_staged(target)) return copier_.download(target, source, bytes, stream_);
    check(cu.MemcpyDtoHAsync(target, source, bytes, stream_), "copying from the GPU");
  } else {
    if (is_staged(source)) return copier_.upload(target, source, bytes, stream_);
    check(cu.MemcpyHtoDAsync(target, source, bytes, stream_), "copying to the GPU");
    if (!capturing_ && is_pinned(source)) synchronize();
  }
}

void GpuQueue::densify(void* target, const TensorView& source) {
  const auto width = static_cast<int64_t>(size_of(source.dtype));
  const int64_t count = product(source.shape);
  if (source.strides.empty() || count == 0) return copy(target, source.data, count * width, Direction::on_device);
  if (source.shape.size() > kMaxRank) fail("a tensor has {} axes, and at most {} work", source.shape.size(), kMaxRank);
  DensifyArguments arguments{target, source.data, count, width, 0, {}};
  for (size_t axis = source.shape.size(); axis-- > 0;) {
    if (source.shape[axis] != 1) arguments.axes[arguments.rank++] = {source.shape[axis], source.strides[axis] * width};
  }
  if (densify_.handle == nullptr) densify_ = device_.function(embedded_text("driver/densify.ptx"), "densify");

  constexpr unsigned kThreads = 256;
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(ceil_div(count, kThreads), 1 << 16));
  const Stretch stretch(*this);
  const LaunchConfig config{{{blocks, 1, 1}, {kThreads, 1, 1}, 0}, stream_, nullptr, 0};
  const void* const pointers[] = {&arguments};
  check(driver().LaunchKernelEx(&config, densify_.handle, pointers, nullptr), "copying a strided input");
}

void GpuQueue::scan(const ScanOrder& order) {
  const Stretch stretch(*this);
  if (!scanner_) scanner_ = std::make_unique<OverflowScanner>(device_);
  launch(scanner_->node(order));
}

void GpuQueue::synchronize() {
  // Going over to the queue's own stream just to wait would delay this wait, and then the caller's next run.
  if (depth_ == 0 && !last_was_own_) {
    const Device::Scope scope(device_);
    return check(driver().EventSynchronize(last_work_.get()), "running kernels");
  }
  const Stretch stretch(*this);
  check(driver().StreamSynchronize(stream_), "running kernels");
}

void GpuQueue::launch(const KernelNode& node, bool is_cooperative) {
  if (sink_ != nullptr) return sink_->add(node, is_cooperative);
  const Stretch stretch(*this);
  using enum LaunchAttribute::Id;
  const LaunchAttribute attribute{is_cooperative ? cooperative : dependent_launch, {1}};
  const unsigned attributes = is_cooperative || device_.target().has_dependent_launch() ? 1 : 0;
  const LaunchConfig config{node.sizes, stream_, &attribute, attributes};
  check(driver().LaunchKernelEx(&config, node.function, node.arguments, nullptr), "launching a kernel");
}

void GpuQueue::launch_graph(Handle graph) {
  const Stretch stretch(*this);
  check(driver().GraphLaunch(graph, stream_), "launching a graph");
}

void GpuQueue::divert(const Call& call, LaunchSink& sink) {
  const Stretch stretch(*this);
  sink_ = &sink;
  try {
    call.kernel->launch(call.launch);
  } catch (...) {
    sink_ = nullptr;
    throw;
  }
  sink_ = nullptr;
}

std::unique_ptr<Recording> GpuQueue::record(std::span<const Call> calls) {
  const Stretch stretch(*this);
  return record_graph(*this, calls);
}

void GpuQueue::start_timer() {
  const Stretch stretch(*this);
  check(driver().EventRecord(clocks_[0].get(), stream_), "starting the clock");
}

double GpuQueue::stop_timer() {
  const Stretch stretch(*this);
  check(driver().EventRecord(clocks_[1].get(), stream_), "stopping the clock");
  return elapsed(clocks_[0], clocks_[1]);
}

template <class Work>
double GpuQueue::time(size_t runs, const Work& work) {
  std::vector<double> times;
  // An untimed run comes first, which also lets the host get ahead of the GPU.
  for (size_t run = 0; run <= runs; ++run) {
    work();
    check(driver().EventRecord(clocks_[run].get(), stream_), "timing a kernel");
  }
  for (size_t run = 0; run < runs; ++run) times.push_back(elapsed(clocks_[run], clocks_[run + 1]));
  std::sort(times.begin(), times.end());
  return times[(runs - 1) / 2];
}

double GpuQueue::measure(const Call& call) {
  const Stretch stretch(*this);
  const double alone = time(1, [&] { call.kernel->launch(call.launch); });
  if (alone > 1) return alone;
  // A short kernel's cost is what it adds to a chain, where launches overlap. The few lengths keep rivals comparable.
  const size_t length = alone < 0.04 ? 24 : alone < 0.2 ? 6 : 1;
  const std::unique_ptr<Recording> chain = record(std::vector<Call>(length, call));
  return time(clocks_.size() - 1, [&] { chain->replay(); }) / static_cast<double>(length);
}

}  // namespace camshaft::core::cuda
